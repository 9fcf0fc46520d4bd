# A network's layers, and where their parameters lie in one flat vector. `_architecture/layers.py` defines each kind.
# Gradients and optimizer moments are vectors of the same layout.
#
# Uses: layout, activations, product, memory.
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from numpy import ndarray

PANEL_WIDTH = PANEL

cdef enum LayerKind:
    DENSE_LAYER, PERIODIC_LAYER, EMBEDDING_LAYER, SCALE_LAYER

LAYER_KINDS = {"Dense": DENSE_LAYER, "Periodic": PERIODIC_LAYER, "Embedding": EMBEDDING_LAYER, "Scale": SCALE_LAYER}

cdef struct Layer:
    LayerKind kind
    Py_ssize_t rows, columns  # of its weights: a dense layer's inputs and units
    Py_ssize_t bias_count
    Layout layout
    Py_ssize_t weights, biases  # offsets in the vector
    Activation activation  # IDENTITY for the last layer: the output function comes with the loss
    int input  # the tensor that a dense layer reads

cdef struct InputLayers:  # the layers before the dense ones, which run as one kernel
    const Layer* periodic
    const Layer* embedding
    const Layer* scale
    Py_ssize_t plain, categories  # A raw row has `plain` numbers, then the periodic ones, then the categories' codes.
    Py_ssize_t* level_starts  # each category's first row of the embedding, and then the end


@cython.final
cdef class ParameterLayout:
    """Made from the width of a raw row, each layer's (kind, activation, rows, columns, biases) and any `levels`."""

    cdef Memory memory
    cdef Layer* layers
    cdef Layer* dense  # the last `depth` of those
    cdef int layer_count, depth
    cdef InputLayers* input_layers  # or NULL
    cdef Py_ssize_t inputs
    cdef readonly Py_ssize_t size  # of the vector

    def __cinit__(self, Py_ssize_t inputs, list layers, tuple levels):
        cdef Layer* layer
        cdef int i
        self.memory = Memory()
        self.inputs = inputs
        self.layer_count = len(layers)
        self.layers = <Layer*>self.memory.zeros(self.layer_count, sizeof(Layer))
        for i in range(self.layer_count):
            layer = &self.layers[i]
            kind, activation, layer.rows, layer.columns, layer.bias_count = layers[i]
            layer.kind = LAYER_KINDS[kind]
            layer.activation = ACTIVATIONS[activation]
            layer.layout = in_panels(layer.rows, layer.columns)
            layer.weights = self.size
            layer.biases = layer.weights + layer.rows * round_up(layer.columns, LANES)
            self.size = round_up(layer.biases + round_up(layer.bias_count, LANES), CACHE_LINE // sizeof(real))
            layer.input = self.depth
            self.depth += layer.kind == DENSE_LAYER
        self.dense = self.layers + self.layer_count - self.depth
        if self.dense != self.layers:
            self.find_input_layers(levels)

    cdef const Layer* find(self, LayerKind kind) except NULL:
        cdef int i
        for i in range(self.layer_count):
            if self.layers[i].kind == kind:
                return &self.layers[i]
        raise ValueError("one of the input layers is missing")

    cdef find_input_layers(self, tuple levels):
        cdef Py_ssize_t i, categories = len(levels)
        cdef Py_ssize_t* starts = <Py_ssize_t*>self.memory.zeros(categories + 1, sizeof(Py_ssize_t))
        for i in range(categories):
            starts[i + 1] = starts[i] + levels[i]
        cdef const Layer* periodic = self.find(PERIODIC_LAYER)
        self.input_layers = <InputLayers*>self.memory.allocate(1, sizeof(InputLayers))
        self.input_layers[0] = InputLayers(periodic, self.find(EMBEDDING_LAYER), self.find(SCALE_LAYER),
                                           self.inputs - periodic.columns - categories, categories, starts)

    def pack(self, vector, int layer, bint of_biases, array):
        """Copy a layer's weights or biases from a plain, contiguous array into a vector whose padding is zero."""
        self.copy_array(vector, layer, of_biases, array, True)

    def unpack(self, vector, int layer, bint of_biases, array):
        """Copy a layer's weights or biases out of a vector, into a plain, contiguous array."""
        self.copy_array(vector, layer, of_biases, array, False)

    def read(self, vector, bint of_biases):
        """Return read-only copies of every dense layer's weights, or of its biases."""
        cdef Memory memory = Memory()
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef const Layer* layer
        cdef int i
        arrays, dtype = [], vector.dtype
        for i in range(self.depth):
            layer = &self.dense[i]
            # An array over bytes can never be made writeable.
            plain = PyBytes_FromStringAndSize(NULL, (1 if of_biases else layer.rows) * layer.columns * sizeof(real))
            copy_parameter(layer, of_biases, packed, <real*>PyBytes_AS_STRING(plain), False)
            arrays.append(ndarray(shape_of(layer, of_biases), dtype, plain))
        return tuple(arrays)

    def write(self, vector, bint of_biases, arrays):
        """Copy in every dense layer's weights or biases, and return True, if all are valid as they stand."""
        if type(arrays) not in (list, tuple) or len(arrays) != self.depth:
            return False
        cdef Memory memory = Memory()
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef const real** plain = <const real**>memory.allocate(self.depth, sizeof(real*))
        cdef int i
        for i in range(self.depth):
            array = arrays[i]
            if type(array) is not ndarray or array.shape != shape_of(&self.dense[i], of_biases):
                return False
            if array.dtype != vector.dtype or not array.flags.c_contiguous or not array.flags.aligned:
                return False
            plain[i] = memory.reals(array, array.size)
            if has_non_finite(plain[i], array.size):
                return False
        for i in range(self.depth):
            copy_parameter(&self.dense[i], of_biases, packed, <real*>plain[i], True)
        return True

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
