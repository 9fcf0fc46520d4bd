# Choosing a product's kernel from the zeros in a sample of its operands. No choice changes a finite result.
#
# Costs are counted in the dense kernel's multiply-adds of one vector.
#
# Uses: layout, optimizers, epilogues, product, dense, masks, sparse.

cdef enum Kernel:
    CHEAPEST, DENSE, MASKED_A, MASKED_B

cdef enum:
    MOST_SAMPLES = 32  # vectors
    LEAST_SAMPLES = 4
    COST_PER_SAMPLE = 1024  # A product must cost this much for each, which keeps sampling under 1% of it.
    SEGMENT_TERMS = 5  # Masking a row's segment, and loading and storing its sums, take as long as this many terms.
    TRANSPOSING_COST = 6  # of a vector

cdef Kernel forced_kernel = CHEAPEST


def force_kernel(name):
    """Use "dense", "masked a" or "masked b" wherever it can serve, so that tests can compare them. None ends that."""
    global forced_kernel
    forced_kernel = {None: CHEAPEST, "dense": DENSE, "masked a": MASKED_A, "masked b": MASKED_B}[name]


cdef inline void multiply(Product* p, const Epilogue* epilogue) noexcept nogil:
    """Compute the product, and use up its description."""
    if p.csr_a.values != NULL:
        multiply_csr(p, epilogue)
        return
    cdef Py_ssize_t split = p.end_column, end = p.end_column
    cdef Kernel kernel = forced_kernel
    if kernel == CHEAPEST:
        kernel = cheapest_kernel(p, &split) if dense_cost(p) >= LEAST_SAMPLES * COST_PER_SAMPLE else DENSE
    if Epilogue is Store or Epilogue is Sgd or Epilogue is Adam:
        if kernel == MASKED_B and is_gradient(p):
            multiply_masked_b(p, epilogue)
            return
    if kernel != DENSE and p.end_row - p.first_row <= MOST_MASKED_ROWS:
        p.end_column = split
        multiply_masked(p, epilogue)
        p.first_column, p.end_column = split, end
    if p.first_column < p.end_column:
        multiply_dense(p, epilogue)


cdef inline Py_ssize_t dense_cost(const Product* p) noexcept nogil:
    return (p.end_row - p.first_row) * p.depth * divide_up(p.end_column - p.first_column, LANES)


cdef Kernel cheapest_kernel(const Product* p, Py_ssize_t* split) noexcept nogil:
    """With MASKED_A, the columns from `split` on are too few to fill a stripe, and are cheaper in the dense kernel."""
    cdef Py_ssize_t rows = p.end_row - p.first_row, vectors = divide_up(p.end_column - p.first_column, LANES)
    cdef Py_ssize_t samples = min(dense_cost(p) // COST_PER_SAMPLE, <Py_ssize_t>MOST_SAMPLES)
    cdef double density
    if is_gradient(p):
        density = estimate_density(a_from(p, 0), p.a.depth_step, p.depth, rows, samples)
    else:
        density = estimate_density(a_from(p, 0), p.a.row_step, rows, p.depth, samples)
    cdef Py_ssize_t stripes = vectors // STRIPE_VECTORS, rest_cost = p.depth * (vectors % STRIPE_VECTORS)
    cdef double row_cost = stripe_row_cost(p.depth, density)
    cdef double cost = rows * (stripes * row_cost + min(row_cost, <double>rest_cost))
    if rest_cost < row_cost:
        split[0] = min(p.first_column + stripes * STRIPE, p.end_column)

    if is_gradient(p):
        density = estimate_density(p.b + p.first_column, p.b_layout.stride, p.depth, vectors * LANES, samples)
        row_cost = stripe_row_cost(p.depth, density) + TRANSPOSING_COST * STRIPE_VECTORS
        if vectors * LANES * divide_up(rows, STRIPE) * row_cost < min(cost, <double>dense_cost(p)):
            return MASKED_B
    return MASKED_A if cost < dense_cost(p) else DENSE


cdef inline double stripe_row_cost(Py_ssize_t depth, double density) noexcept nogil:
    """A narrow stripe costs as much as a whole one, since it waits on the FMA's latency."""
    return (density * depth + SEGMENT_TERMS * divide_up(depth, SEGMENT)) * STRIPE_VECTORS * SPARSE_COST
