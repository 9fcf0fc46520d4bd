# A network's shape, and where its parameters lie in one flat vector.
# Gradients and optimizer moments are vectors of the same layout.
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize

from numpy import ndarray

PANEL_WIDTH = PANEL

cdef enum:
    SCALES, WAVES, TABLE, ENCODER_GROUPS  # An encoder's groups of parameters follow the layers, as more of them.
cdef enum:
    MIXES = 3
    WAVE_ROWS = 2 + MIXES

cdef struct Encoder:
    Py_ssize_t plain, periodic, categories  # the columns of a raw row
    Py_ssize_t* table_starts  # each category's first row, and then the end

cdef struct Layer:
    Py_ssize_t fan_in, fan_out
    Py_ssize_t bias_count  # 0 in an encoder's group
    Layout layout
    Py_ssize_t weights, biases  # offsets in the vector
    Activation activation  # IDENTITY for the last layer: the output function comes with the loss


@cython.final
cdef class Model:
    """The layout of the parameters of a network with this `Architecture`."""

    cdef Memory memory
    cdef Layer* layers
    cdef Encoder* encoder  # or NULL
    cdef int depth, groups
    cdef Py_ssize_t columns  # of a raw row
    cdef readonly Py_ssize_t size  # of the vector

    def __cinit__(self, architecture):
        cdef Layer* layer
        cdef int i
        self.memory = Memory()
        shapes, activations = architecture.group_shapes, architecture.activations
        self.depth, self.groups, self.columns = len(architecture.sizes) - 1, len(shapes), architecture.columns
        self.layers = <Layer*>self.memory.zeros(self.groups, sizeof(Layer))
        for i in range(self.groups):
            layer = &self.layers[i]
            layer.fan_in, layer.fan_out = shapes[i]
            layer.bias_count = layer.fan_out if i < self.depth else 0
            layer.layout = in_panels(layer.fan_in, layer.fan_out)
            layer.activation = ACTIVATIONS[activations[i]] if i < self.depth - 1 else IDENTITY
            layer.weights = self.size
            layer.biases = layer.weights + layer.fan_in * round_up(layer.fan_out, LANES)
            self.size = round_up(layer.biases + round_up(layer.bias_count, LANES), CACHE_LINE // sizeof(real))
        if architecture.encoder is not None:
            self.describe(architecture.encoder)

    cdef describe(self, encoder):
        cdef Py_ssize_t i, categories = len(encoder.levels)
        self.encoder = <Encoder*>self.memory.allocate(1, sizeof(Encoder))
        self.encoder[0] = Encoder(encoder.plain, encoder.periodic, categories,
                                  <Py_ssize_t*>self.memory.zeros(categories + 1, sizeof(Py_ssize_t)))
        for i in range(categories):
            self.encoder.table_starts[i + 1] = self.encoder.table_starts[i] + encoder.levels[i]

    def pack(self, vector, int index, weights, biases):
        """Copy one layer's plain, contiguous arrays into a vector whose padding is zero."""
        self.copy_layer(vector, index, weights, biases, True)

    def unpack(self, vector, int index, weights, biases):
        """Copy one layer out of a vector, into plain, contiguous arrays."""
        self.copy_layer(vector, index, weights, biases, False)

    def read(self, vector, bint of_biases):
        """Return read-only copies of every layer's weights, or of its biases."""
        cdef Memory memory = Memory()
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef const Layer* layer
        cdef int i
        arrays, dtype = [], vector.dtype
        for i in range(self.depth):
            layer = &self.layers[i]
            # An array over bytes can never be made writeable.
            plain = PyBytes_FromStringAndSize(NULL, (1 if of_biases else layer.fan_in) * layer.fan_out * sizeof(real))
            copy_part(layer, of_biases, packed, <real*>PyBytes_AS_STRING(plain), False)
            arrays.append(ndarray(shape_of(layer, of_biases), dtype, plain))
        return tuple(arrays)

    def write(self, vector, bint of_biases, arrays):
        """Copy in every layer's weights or biases. Return False, and change nothing, unless they need no conversion."""
        if type(arrays) not in (list, tuple) or len(arrays) != self.depth:
            return False
        cdef Memory memory = Memory()
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef const real** plain = <const real**>memory.allocate(self.depth, sizeof(real*))
        cdef int i
        for i in range(self.depth):
            array = arrays[i]
            if type(array) is not ndarray or array.shape != shape_of(&self.layers[i], of_biases):
                return False
            if array.dtype != vector.dtype or not array.flags.c_contiguous or not array.flags.aligned:
                return False
            plain[i] = memory.reals(array, array.size)
            if has_non_finite(plain[i], array.size):
                return False
        for i in range(self.depth):
            copy_part(&self.layers[i], of_biases, packed, <real*>plain[i], True)
        return True

    cdef copy_layer(self, vector, int index, weights, biases, bint packing):
        if not 0 <= index < self.groups:
            raise IndexError(index)
        cdef Memory memory = Memory()
        cdef const Layer* layer = &self.layers[index]
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef real* plain = <real*>memory.borrow(weights, layer.fan_in * layer.fan_out, sizeof(real), b"fd", not packing)
        cdef real* plain_biases = <real*>memory.borrow(biases, layer.bias_count, sizeof(real), b"fd", not packing)
        with nogil:
            copy_part(layer, False, packed, plain, packing)
            copy_part(layer, True, packed, plain_biases, packing)


cdef bint has_non_finite(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int found = 0
    for i in range(count):
        found |= values[i] - values[i] != 0
    return found


cdef tuple shape_of(const Layer* layer, bint of_biases):
    if of_biases:
        return (layer.fan_out,)
    return layer.fan_in, layer.fan_out


cdef void copy_part(const Layer* layer, bint of_biases, real* packed, real* plain, bint packing) noexcept nogil:
    """Copy a layer's weights, or its biases, to or from the parameter vector."""
    cdef Py_ssize_t band, row, column
    if of_biases:
        exchange(packed + layer.biases, plain, layer.bias_count, packing)
        return
    for band in range(0, layer.fan_in, 8):  # a few rows at a time suits the cache on both sides
        for column from 0 <= column < layer.fan_out by PANEL:
            for row in range(band, min(band + 8, layer.fan_in)):
                exchange(packed + layer.weights + offset_of(&layer.layout, row, column),
                         plain + row * layer.fan_out + column,
                         min(<Py_ssize_t>PANEL, layer.fan_out - column), packing)


cdef inline void exchange(real* packed, real* plain, Py_ssize_t count, bint packing) noexcept nogil:
    memcpy(packed if packing else plain, plain if packing else packed, count * sizeof(real))
