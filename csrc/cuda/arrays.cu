// Passes over plain arrays, outside a step. But for the softmax, a thread takes one element.

// The kernels take a matrix member by member, since Python passes numbers much faster than a struct.
INLINE real element(const Matrix& matrix, long long row, long long column) {
    return matrix.data[row * matrix.row_step + column * matrix.column_step];
}

KERNEL copy_matrix(const real* data, long long row_step, long long column_step, real* target, long long target_stride,
                   long long rows, long long columns) {
    const long long row = thread_in_grid() / columns, column = thread_in_grid() % columns;
    if (row < rows) target[row * target_stride + column] = element({data, row_step, column_step}, row, column);
}

// Chooses rows unless `chosen` is null, and scales the columns in float64.
KERNEL read_view(const real* data, long long row_step, long long column_step, const long long* chosen,
                 const double* offsets, const double* factors, real* target, long long rows, long long columns) {
    const long long row = thread_in_grid() / columns, column = thread_in_grid() % columns;
    if (row >= rows) return;
    const double value = element({data, row_step, column_step}, chosen ? chosen[row] : row, column);
    target[thread_in_grid()] = real((value - offsets[column]) * factors[column]);
}

KERNEL find_overflow(const real* data, long long row_step, long long column_step, long long rows, long long columns,
                     int* found) {
    const long long row = thread_in_grid() / columns, column = thread_in_grid() % columns;
    if (row < rows && !is_finite(element({data, row_step, column_step}, row, column))) *found = 1;
}

KERNEL apply_activation(const real* source, real* target, long long count, Activation kind, int derivative) {
    if (thread_in_grid() >= count) return;
    real slope;
    const real z = source[thread_in_grid()], value = activate(kind, z, slope);
    target[thread_in_grid()] = !derivative ? value : z == z ? slope : z;
}

KERNEL apply_softmax(const real* source, real* target, long long rows, int columns, int lanes) {
    const Team team(lanes);
    const long long row = thread_in_grid() / lanes;
    if (row >= rows) return;
    const real* z = source + row * columns;
    const Softmax softmax(z, columns, team);
    team.for_each(columns, [&](int j) { target[row * columns + j] = softmax.of(z[j]); });
}
