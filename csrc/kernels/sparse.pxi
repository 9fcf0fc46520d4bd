# The kernel that skips the terms of a product in which A is zero.
#
# The sums of one row of a stripe stay in registers. Each element of A that is not zero is broadcast, and multiplies a
# row of B that is read from the L1 cache. Masks say where those elements are, unless A is in CSR form already.
#
# Uses: layout, optimizers, epilogues, product, masks.

cdef enum:
    MOST_MASKED_ROWS = 256
    SEGMENTS_IN_A_BLOCK = 4

cdef struct SparseScratch:
    uint64_t masks[SEGMENTS_IN_A_BLOCK][MOST_MASKED_ROWS]
    real packed[SEGMENT * STRIPE]
    real sums[MOST_MASKED_ROWS * STRIPE]  # last, so that a scratch for fewer rows can be shorter

cdef struct Patch:  # some rows of a stripe of B, in either layout
    const real* first
    Py_ssize_t row_step, panel_step
    const real* last_panel  # its first row, which does not follow from the steps if that panel is narrow

cdef struct Stripe:  # one stripe of a product, for one segment of its depth
    bint gradient
    Py_ssize_t first_row, rows, column, vectors
    const real* a  # at the first row and the segment's start
    Py_ssize_t a_step  # to the next row or, in a gradient, to the next term
    const uint64_t* masks  # one for each row, or NULL if there is a `csr_a`
    const Csr* csr_a
    Patch b
    Py_ssize_t b_height
    Patch next_b  # to prefetch
    Py_ssize_t next_rows
    real* sums  # holds the rows' sums from one segment to the next
    bint has_sums
    Py_ssize_t at, c_step  # the offset of the stripe's row 0 in C; to its next row or, in a gradient, its next panel
    const real* partial  # the addend, or NULL if that is `bias`
    const real* bias
    PrefetchQueue* upcoming


cdef inline Py_ssize_t sparse_scratch_size(Py_ssize_t rows) noexcept nogil:
    return sizeof(SparseScratch) // sizeof(real) - max(MOST_MASKED_ROWS - rows, 0) * STRIPE


cdef void multiply_masked(const Product* p, const Epilogue* epilogue) noexcept nogil:
    cdef Store carry = Store(p.partial)
    cdef Stripe stripe
    cdef Py_ssize_t k, end, column, block = depth_block(p.depth)
    for k from 0 <= k < p.depth by block:
        end = min(k + block, p.depth)
        find_masks(p, k, end)
        for column from p.first_column <= column < p.end_column by STRIPE:
            cut_stripe(&stripe, p, column, k > 0 or p.resume)
            sum_to_last_segment(&stripe, p, k, end)
            if end < p.depth:
                multiply_stripe(&stripe, &carry)
            else:
                multiply_stripe(&stripe, epilogue)


cdef void multiply_csr(const Product* p, const Epilogue* epilogue) noexcept nogil:
    """The whole depth is one segment, since a row may have few entries among millions of columns."""
    cdef Stripe stripe
    cdef Py_ssize_t column
    for column from p.first_column <= column < p.end_column by STRIPE:
        cut_stripe(&stripe, p, column, p.resume)
        stripe.b = patch_of(p.b, &p.b_layout, 0, column, stripe.vectors)
        multiply_stripe(&stripe, epilogue)


cdef void multiply_masked_b(const Product* p, const Epilogue* epilogue) noexcept nogil:
    """Skip the zeros of B in a gradient, by finding the transpose of C, which is that of B times that of A."""
    cdef Product swapped = p[0]
    swapped.a, swapped.b = Dense(p.b, 1, p.b_layout.stride, 1), p.a.values
    swapped.b_layout.stride, swapped.c_layout = p.a.depth_step, in_panels(p.c_layout.width, p.c_layout.height)
    swapped.first_row, swapped.end_row = p.first_column, round_up(p.end_column, LANES)
    swapped.first_column, swapped.end_column = p.first_row, p.end_row
    find_masks(&swapped, 0, p.depth)
    cdef Stripe stripe
    cdef Py_ssize_t row
    for row from p.first_row <= row < p.end_row by STRIPE:
        cut_stripe(&stripe, &swapped, row, False)
        sum_to_last_segment(&stripe, &swapped, 0, p.depth)
        sum_segment(&stripe)
        finish_transposed(p, epilogue, row, min(row + STRIPE, p.end_row))


cdef void finish_transposed(const Product* p, const Epilogue* shared,
                            Py_ssize_t first_row, Py_ssize_t end_row) noexcept nogil:
    """Hand the epilogue some rows of C, whose transpose is the stripe of sums in the scratch."""
    cdef Epilogue epilogue = shared[0]
    cdef SparseScratch* scratch = <SparseScratch*>p.scratch
    cdef const real* partial = p.partial if p.resume else NULL
    cdef Py_ssize_t column, width, first, at, rows = end_row - first_row
    cdef vec addend
    for column from p.first_column <= column < p.end_column by PANEL:
        width, first = panel_width(&p.c_layout, column), offset_of(&p.c_layout, first_row, column)
        transpose(&scratch.sums[(column - p.first_column) * STRIPE], STRIPE, width, rows, scratch.packed, width)
        for at from 0 <= at < rows * width by LANES:
            addend = vload(partial + first + at) if partial != NULL else vset(0)
            finish(&epilogue, vload(&scratch.packed[at]) + addend, first + at)


cdef inline const real* a_from(const Product* p, Py_ssize_t k) noexcept nogil:
    return p.a.values + p.first_row * p.a.row_step + k * p.a.depth_step


cdef void find_masks(const Product* p, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Leave in the scratch the masks of A for one depth block."""
    cdef Py_ssize_t k, depth, rows = p.end_row - p.first_row
    cdef uint64_t* masks
    for k from first <= k < end by SEGMENT:
        depth = min(<Py_ssize_t>SEGMENT, end - k)
        masks = (<SparseScratch*>p.scratch).masks[(k - first) // SEGMENT]
        if is_gradient(p):
            mask_columns(a_from(p, k), p.a.depth_step, depth, rows, masks)
        else:
            mask_rows(a_from(p, k), p.a.row_step, rows, depth, masks)


cdef void cut_stripe(Stripe* s, const Product* p, Py_ssize_t column, bint resume) noexcept nogil:
    s.gradient, s.upcoming = is_gradient(p), p.upcoming
    s.first_row, s.rows, s.column = p.first_row, p.end_row - p.first_row, column
    s.vectors = min(divide_up(p.end_column - column, LANES), <Py_ssize_t>STRIPE_VECTORS)
    s.masks, s.csr_a, s.a_step = NULL, &p.csr_a, p.a.depth_step if s.gradient else p.a.row_step
    s.b_height, s.next_rows = p.depth, 0
    s.sums, s.has_sums = (<SparseScratch*>p.scratch).sums, False
    s.at, s.c_step = offset_of(&p.c_layout, 0, column), p.c_layout.stride or p.c_layout.height * PANEL
    s.partial, s.bias = p.partial if resume else NULL, bias_from(p, column)


cdef void sum_to_last_segment(Stripe* s, const Product* p, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Sum all but the last segment of a depth block, and leave the stripe at that one."""
    cdef Py_ssize_t k
    for k from first <= k < end by SEGMENT:
        s.a, s.has_sums = a_from(p, k), k > first
        s.masks = (<SparseScratch*>p.scratch).masks[(k - first) // SEGMENT]
        s.b = segment_of_b(p, k, min(<Py_ssize_t>SEGMENT, end - k), s.column, s.vectors)
        if k + SEGMENT < end:
            look_ahead(s, p, k + SEGMENT, s.column)
            sum_segment(s)
        elif s.column + STRIPE < p.end_column:
            look_ahead(s, p, first, s.column + STRIPE)
        else:
            look_ahead(s, p, end, p.first_column)


cdef inline Patch patch_of(const real* b, const Layout* layout, Py_ssize_t row, Py_ssize_t column,
                           Py_ssize_t vectors) noexcept nogil:
    return Patch(
        b + offset_of(layout, row, column), layout.stride or PANEL, PANEL if layout.stride else layout.height * PANEL,
        b + offset_of(layout, row, column + (vectors - 1) // TILE_VECTORS * PANEL),
    )


cdef inline Patch segment_of_b(const Product* p, Py_ssize_t k, Py_ssize_t depth, Py_ssize_t column,
                               Py_ssize_t vectors) noexcept nogil:
    cdef real* packed = (<SparseScratch*>p.scratch).packed
    cdef Layout layout = in_panels(SEGMENT, vectors * LANES)
    cdef const real* row
    cdef Py_ssize_t i, j
    if p.b_transposed:
        for j from 0 <= j < vectors * LANES by PANEL:
            transpose_panel(p, k, depth, column + j, packed + j * SEGMENT)
    elif is_gradient(p):  # In a wide layer each row lies in a page of its own, and the TLB holds too few.
        layout.stride = STRIPE
        for i in range(depth):
            row = p.b + (k + i) * p.b_layout.stride + column
            for j in range(STRIPE_VECTORS):
                if j < vectors:
                    vstore(packed + i * STRIPE + j * LANES, vload(row + j * LANES))
    else:
        return patch_of(p.b, &p.b_layout, k, column, vectors)
    return patch_of(packed, &layout, 0, 0, vectors)


cdef inline void look_ahead(Stripe* s, const Product* p, Py_ssize_t k, Py_ssize_t column) noexcept nogil:
    """Have each row prefetch a row of the segment of B that comes next."""
    s.next_rows = min(<Py_ssize_t>SEGMENT, p.depth - k)
    if p.b_transposed:
        k, column = column, k
    if s.next_rows > 0:
        s.next_b = patch_of(p.b, &p.b_layout, k, column, 1)


cdef inline void prefetch_patch_row(const Patch* patch, Py_ssize_t row) noexcept nogil:
    cdef int j
    for j from 0 <= j < STRIPE by CACHE_LINE // sizeof(real):
        prefetch_far(patch.first + row * patch.row_step + j // PANEL * patch.panel_step + j % PANEL)


cdef inline void add_term(vec* sums, real a, const Patch* b, Py_ssize_t k, bint in_rows, int vectors) noexcept nogil:
    """Add `a` times row k of B. Left to itself, the compiler spends more instructions on addresses than on sums."""
    cdef const real* row = in_register(b.first + k * (b.row_step if in_rows else PANEL))
    cdef int j
    for j in range(vectors):
        if not in_rows and j % TILE_VECTORS == 0:
            if vectors - j < TILE_VECTORS:
                row = in_register(b.last_panel + k * (vectors - j) * LANES)
            elif j > 0:
                row = in_register(row + b.panel_step)
        sums[j] = vfma(vset(a), vload(row + (j if in_rows else j % TILE_VECTORS) * LANES), sums[j])


cdef inline void add_masked_terms(vec* sums, const Stripe* s, Py_ssize_t i, uint64_t mask,
                                  bint gradient, int vectors) noexcept nogil:
    cdef const real* a = in_register(s.a + (i if gradient else i * s.a_step))
    cdef Patch b = s.b
    cdef Py_ssize_t k
    b.row_step = STRIPE  # as `segment_of_b` packs a gradient's
    # The loop's end is always mispredicted. Counting finds it sooner than testing the mask would.
    for _ in range(count_bits(mask)):
        k = lowest_bit(mask)
        mask &= mask - 1
        add_term(sums, a[k * s.a_step if gradient else k], &b, k, gradient, vectors)


cdef inline void add_csr_terms(vec* sums, const Stripe* s, Py_ssize_t i, bint gradient, int vectors) noexcept nogil:
    cdef const Csr* a = s.csr_a
    cdef Py_ssize_t entry, row = a.shift + s.first_row + i
    cdef Span entries = entries_of(a, a.order[row] if a.order != NULL else row)
    for entry in range(entries.first, entries.end):
        add_term(sums, a.values[entry], &s.b, column_of(a, entry, s.b_height), gradient, vectors)


cdef inline void finish_row(const vec* sums, const Stripe* s, const Epilogue* epilogue, Py_ssize_t row,
                            bint gradient, int vectors) noexcept nogil:
    cdef Py_ssize_t at
    cdef int j, panel
    for j in range(vectors):
        at, panel = s.at + row * s.c_step + j * LANES, j // TILE_VECTORS
        if gradient:
            at = s.at + panel * s.c_step + j % TILE_VECTORS * LANES
            at += row * min(<int>TILE_VECTORS, vectors - panel * TILE_VECTORS) * LANES
        finish(epilogue, sums[j] + vload(s.partial + at if s.partial != NULL else s.bias + j * LANES), at)


cdef inline void multiply_rows(const Stripe* shared, const Epilogue* epilogue,
                               bint gradient, int vectors) noexcept nogil:
    """The micro-kernel. With a NULL epilogue it keeps the sums. The last two arguments must be constants."""
    cdef Stripe s = shared[0]  # No store can change a local copy.
    cdef bint masked = epilogue == NULL or s.masks != NULL
    cdef uint64_t mask, next_mask = s.masks[0] if masked else 0
    cdef vec sums[STRIPE_VECTORS]
    cdef Py_ssize_t i
    cdef int j
    for i in range(s.rows):
        if i < s.next_rows:
            prefetch_patch_row(&s.next_b, i)
        for j in range(vectors):
            sums[j] = vload(s.sums + i * STRIPE + j * LANES) if s.has_sums else vset(0)
        if masked:
            mask, next_mask = next_mask, s.masks[min(i + 1, s.rows - 1)]
            add_masked_terms(sums, &s, i, mask, gradient, vectors)
        else:
            add_csr_terms(sums, &s, i, gradient, vectors)
        if epilogue == NULL:
            for j in range(vectors):
                vstore(s.sums + i * STRIPE + j * LANES, sums[j])
        else:
            finish_row(sums, &s, epilogue, s.first_row + i, gradient, vectors)
            prefetch_next(s.upcoming)


cdef inline void multiply_any_width(const Stripe* s, const Epilogue* epilogue, bint gradient) noexcept nogil:
    if s.vectors == 8:
        multiply_rows(s, epilogue, gradient, 8)
    elif s.vectors == 7:
        multiply_rows(s, epilogue, gradient, 7)
    elif s.vectors == 6:
        multiply_rows(s, epilogue, gradient, 6)
    elif s.vectors == 5:
        multiply_rows(s, epilogue, gradient, 5)
    elif s.vectors == 4:
        multiply_rows(s, epilogue, gradient, 4)
    elif s.vectors == 3:
        multiply_rows(s, epilogue, gradient, 3)
    elif s.vectors == 2:
        multiply_rows(s, epilogue, gradient, 2)
    else:
        multiply_rows(s, epilogue, gradient, 1)


cdef void sum_segment(const Stripe* s) noexcept nogil:
    if s.gradient:
        multiply_any_width(s, <const Store*>NULL, True)
    else:
        multiply_any_width(s, <const Store*>NULL, False)


cdef void multiply_stripe(const Stripe* s, const Epilogue* shared) noexcept nogil:
    cdef Epilogue epilogue = shared[0]
    if Epilogue is Adam or Epilogue is Sgd or (Epilogue is Store and s.gradient):
        multiply_any_width(s, &epilogue, True)
    else:
        multiply_any_width(s, &epilogue, False)
