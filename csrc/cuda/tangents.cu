// The two ends of forward-mode differentiation. Between them, the tangents take the place of the deltas.

// deltas[0] = each row's direction, which the data holds in place of its targets
KERNEL gather_tangents(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const Tensor& tensor = job.tensors[0];
    for_own_quad(tensor, micro_batch(job, index), [&](int row, int column) {
        const Targets direction = targets_of(job.data, source_row(job.data, job.steps[index], row), tensor.width);
        Quad quad;
#pragma unroll
        for (int j = 0; j < 4; j++) quad.at[j] = column + j < tensor.width ? direction[column + j] : 0;
        store(tensor.deltas + offset_in(tensor, row, column), quad);
    });
}

// Replaces the raw outputs with the tangents of the predictions. Every output function has a symmetric Jacobian, so
// this is the gradient of the linear loss, with the raw outputs' tangents for targets.
PAIRED_KERNEL finish_tangents(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const Tensor& last = job.tensors[job.depth];
    const Row row(last, job.objective.lanes);
    if (row.index >= micro_batch(job, index).rows) return;
    real* z = last.values + offset_in(last, row.index, 0);
    real* tangents = last.deltas + offset_in(last, row.index, 0);
    // A slope may be finite where the output is not, so this passes the NaN on.
    row.team.for_each(last.width, [&](int j) { tangents[j] += z[j] - z[j]; });
    row_loss(job.objective, z, {tangents, 0}, last.width, 1, row.team);
}
