# A network's operations, as `_architecture/operations.py` lists them, and where their parameters lie in one vector.
# Gradients and optimizer moments are vectors of the same layout.
#
# Uses: layout, activations, memory.
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from numpy import empty, ndarray

PANEL_WIDTH = PANEL
VECTOR_LANES = LANES

cdef enum OperationKind:
    DENSE_OPERATION, ACTIVATE_OPERATION, NORMALIZE_OPERATION, SCALE_OPERATION, ADD_OPERATION
    PERIODIC_OPERATION, EMBEDDING_OPERATION

OPERATIONS = {
    "dense": DENSE_OPERATION, "activate": ACTIVATE_OPERATION, "normalize": NORMALIZE_OPERATION,
    "scale": SCALE_OPERATION, "add": ADD_OPERATION, "periodic": PERIODIC_OPERATION, "embedding": EMBEDDING_OPERATION,
}

cdef struct Layer:  # one that has weights
    OperationKind kind
    Py_ssize_t rows, columns  # of its weights: a dense layer's inputs and units
    Py_ssize_t bias_count
    Layout layout
    Py_ssize_t weights, biases  # offsets in the vector
    int input  # the tensor that its operation reads

cdef struct Operation:  # Operation i reads tensor i and writes tensor i + 1.
    OperationKind kind
    Py_ssize_t width
    const Layer* layer  # or NULL
    Activation activation  # IDENTITY for the last: the output function comes with the loss
    int skip  # the other tensor that a sum reads
    # The sums that a skip from tensor i enters form a linked list, which -1 ends.
    int first_adder, next_adder
    double epsilon
    Py_ssize_t first  # the first of the periodic numbers, or of the codes
    Py_ssize_t categories
    Py_ssize_t* level_starts  # each category's first row of an embedding, and then the end


@cython.final
cdef class ParameterLayout:
    """Made from the inputs' width, each weighted layer's (rows, columns, biases), and the operations.

    A periodic layer also needs its first column, and an embedding its levels.
    """

    cdef Memory memory
    cdef Layer* layers
    cdef Operation* operations
    cdef int layer_count, depth, first_dense  # The last two count operations.
    cdef Py_ssize_t inputs
    cdef readonly Py_ssize_t size  # of the vector
    cdef Py_ssize_t size_before_embedding  # An embedding lies last, so that a shorter vector can leave it out.

    def __cinit__(self, Py_ssize_t inputs, list layers, tuple operations, Py_ssize_t first_periodic, tuple levels):
        cdef Layer* layer
        cdef int i
        self.memory = Memory()
        self.inputs, self.layer_count, self.depth = inputs, len(layers), len(operations)
        self.layers = <Layer*>self.memory.zeros(self.layer_count, sizeof(Layer))
        for i in range(self.layer_count):
            layer = &self.layers[i]
            layer.rows, layer.columns, layer.bias_count = layers[i]
            layer.layout = in_panels(layer.rows, layer.columns)
        self.operations = <Operation*>self.memory.zeros(self.depth, sizeof(Operation))
        for i in range(self.depth):
            self.add_operation(i, operations[i], first_periodic, levels)
        while self.operations[self.first_dense].kind != DENSE_OPERATION:
            self.first_dense += 1
        for i in range(self.layer_count):
            if self.layers[i].kind != EMBEDDING_OPERATION:
                self.place(&self.layers[i])
        self.size_before_embedding = self.size
        for i in range(self.layer_count):
            if self.layers[i].kind == EMBEDDING_OPERATION:
                self.place(&self.layers[i])

    cdef void place(self, Layer* layer) noexcept:
        layer.weights = self.size
        layer.biases = layer.weights + layer.rows * round_up(layer.columns, LANES)
        self.size = round_up(layer.biases + round_up(layer.bias_count, LANES), CACHE_LINE // sizeof(real))

    cdef add_operation(self, int i, description, Py_ssize_t first_periodic, tuple levels):
        cdef Operation* operation = &self.operations[i]
        cdef int layer
        cdef Py_ssize_t category
        kind, operation.width, layer, activation, operation.skip, operation.epsilon = description
        operation.kind, operation.activation, operation.first_adder = OPERATIONS[kind], ACTIVATIONS[activation], -1
        if layer >= 0:
            operation.layer = &self.layers[layer]
            self.layers[layer].kind, self.layers[layer].input = operation.kind, i
        if operation.kind == ADD_OPERATION:
            operation.next_adder = self.operations[operation.skip].first_adder
            self.operations[operation.skip].first_adder = i
        elif operation.kind == PERIODIC_OPERATION:
            operation.first = first_periodic
        elif operation.kind == EMBEDDING_OPERATION:
            # A level is read from anywhere in memory, so its weights lie together.
            self.layers[layer].layout.stride = round_up(operation.layer.columns, LANES)
            operation.categories = len(levels)
            operation.first = operation.width - operation.categories * operation.layer.columns
            operation.level_starts = <Py_ssize_t*>self.memory.zeros(operation.categories + 1, sizeof(Py_ssize_t))
            for category in range(operation.categories):
                operation.level_starts[category + 1] = operation.level_starts[category] + levels[category]

    def pack(self, vector, int layer, bint of_biases, array):
        """Copy a layer's weights or biases from a plain, contiguous array into a vector whose padding is zero."""
        self.copy_array(vector, layer, of_biases, array, True)

    def unpack(self, vector, int layer, bint of_biases, array):
        """Copy a layer's weights or biases out of a vector, into a plain, contiguous array."""
        self.copy_array(vector, layer, of_biases, array, False)

    def read(self, vector, bint of_biases):
        """Return read-only copies of every layer's weights, or of its biases. All must be dense."""
        cdef Memory memory = Memory()
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef const Layer* layer
        cdef int i
        arrays, dtype = [], vector.dtype
        for i in range(self.layer_count):
            layer = &self.layers[i]
            # An array over bytes can never be made writeable.
            plain = PyBytes_FromStringAndSize(NULL, (1 if of_biases else layer.rows) * layer.columns * sizeof(real))
            copy_parameter(layer, of_biases, packed, <real*>PyBytes_AS_STRING(plain), False)
            arrays.append(ndarray(shape_of(layer, of_biases), dtype, plain))
        return tuple(arrays)

    def write(self, vector, bint of_biases, arrays):
        """Copy in every layer's weights or biases, and return True, if all are valid as they stand."""
        if type(arrays) not in (list, tuple) or len(arrays) != self.layer_count:
            return False
        cdef Memory memory = Memory()
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef const real** plain = <const real**>memory.allocate(self.layer_count, sizeof(real*))
        cdef int i
        for i in range(self.layer_count):
            array = arrays[i]
            if type(array) is not ndarray or array.shape != shape_of(&self.layers[i], of_biases):
                return False
            if array.dtype != vector.dtype or not array.flags.c_contiguous or not array.flags.aligned:
                return False
            plain[i] = memory.reals(array, array.size)
            if has_non_finite(plain[i], array.size):
                return False
        for i in range(self.layer_count):
            copy_parameter(&self.layers[i], of_biases, packed, <real*>plain[i], True)
        return True

    def vectors_with(self, int index, rows):
        """List the SIMD vectors of all the parameters, but of one layer's weights only those of some int64 rows."""
        if not 0 <= index < self.layer_count:
            raise IndexError(index)
        cdef const Layer* layer = &self.layers[index]
        cdef Py_ssize_t i, at, column, count = len(rows), others = (self.size - (layer.biases - layer.weights)) // LANES
        cdef Memory memory = Memory()
        cdef const int64_t* listed = memory.int64s(rows, count)
        numbers = empty(others + count * divide_up(layer.columns, LANES), "int64")
        cdef int64_t* number = <int64_t*>memory.borrow(numbers, len(numbers), 8, b"lq", True)
        for i in range(others):
            number[i] = i if i * LANES < layer.weights else i + (layer.biases - layer.weights) // LANES
        at = others
        for i in range(count):
            for column from 0 <= column < layer.columns by LANES:
                number[at] = (layer.weights + vector_at(layer, listed[i], column)) // LANES
                at += 1
        return numbers

    cdef copy_array(self, vector, int index, bint of_biases, array, bint packing):
        if not 0 <= index < self.layer_count:
            raise IndexError(index)
        cdef Memory memory = Memory()
        cdef const Layer* layer = &self.layers[index]
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef Py_ssize_t count = layer.bias_count if of_biases else layer.rows * layer.columns
        cdef real* plain = <real*>memory.borrow(array, count, sizeof(real), b"fd", not packing)
        with nogil:
            copy_parameter(layer, of_biases, packed, plain, packing)


cdef inline Py_ssize_t vector_at(const Layer* layer, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """Where a vector lies among a layer's weights."""
    return offset_of(&layer.layout, row, column - column % PANEL) + column % PANEL


cdef bint has_non_finite(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    for i in range(count):
        found |= values[i] - values[i] != 0
    return found


cdef tuple shape_of(const Layer* layer, bint of_biases):
    if of_biases:
        return (layer.columns,)
    return layer.rows, layer.columns


cdef void copy_parameter(const Layer* layer, bint of_biases, real* packed, real* plain, bint packing) noexcept nogil:
    """Copy a layer's weights, or its biases, to or from the parameter vector."""
    cdef Py_ssize_t band, row, column
    if of_biases:
        copy_span(packed + layer.biases, plain, layer.bias_count, packing)
        return
    for band in range(0, layer.rows, 8):  # a few rows at a time suits the cache on both sides
        for column from 0 <= column < layer.columns by PANEL:
            for row in range(band, min(band + 8, layer.rows)):
                copy_span(packed + layer.weights + offset_of(&layer.layout, row, column),
                          plain + row * layer.columns + column,
                          min(<Py_ssize_t>PANEL, layer.columns - column), packing)


cdef inline void copy_span(real* packed, real* plain, Py_ssize_t count, bint packing) noexcept nogil:
    memcpy(packed if packing else plain, plain if packing else packed, count * sizeof(real))
