# A network's shape, and where its parameters lie in one flat vector.
# Gradients and optimizer moments are vectors of the same layout.

PANEL_WIDTH = PANEL

cdef struct Layer:
    Py_ssize_t fan_in, fan_out
    Layout layout
    Py_ssize_t weights, biases  # offsets in the vector
    Activation activation  # IDENTITY for the last layer: the output function comes with the loss


@cython.final
cdef class Model:
    """The layout of the parameters of a network with these layer sizes and hidden activations."""

    cdef Memory memory
    cdef Layer* layers
    cdef int depth
    cdef readonly Py_ssize_t size  # of the vector

    def __cinit__(self, sizes, activations):
        cdef Layer* layer
        cdef int i
        self.memory = Memory()
        self.depth = len(sizes) - 1
        self.layers = <Layer*>self.memory.zeros(self.depth, sizeof(Layer))
        for i in range(self.depth):
            layer = &self.layers[i]
            layer.fan_in, layer.fan_out = sizes[i], sizes[i + 1]
            layer.layout = in_panels(layer.fan_in, layer.fan_out)
            layer.activation = ACTIVATIONS[activations[i]] if i < self.depth - 1 else IDENTITY
            layer.weights = self.size
            layer.biases = layer.weights + layer.fan_in * round_up(layer.fan_out, LANES)
            self.size = round_up(layer.biases + round_up(layer.fan_out, LANES), CACHE_LINE // sizeof(real))

    def pack(self, vector, int index, weights, biases):
        """Copy one layer's plain, contiguous arrays into a vector whose padding is zero."""
        self.copy_layer(vector, index, weights, biases, True)

    def unpack(self, vector, int index, weights, biases):
        """Copy one layer out of a vector, into plain, contiguous arrays."""
        self.copy_layer(vector, index, weights, biases, False)

    cdef copy_layer(self, vector, int index, weights, biases, bint packing):
        if not 0 <= index < self.depth:
            raise IndexError(index)
        cdef Memory memory = Memory()
        cdef const Layer* layer = &self.layers[index]
        cdef real* packed = memory.writable_reals(vector, self.size)
        cdef real* plain = <real*>memory.borrow(weights, layer.fan_in * layer.fan_out, sizeof(real), b"fd", not packing)
        cdef real* plain_biases = <real*>memory.borrow(biases, layer.fan_out, sizeof(real), b"fd", not packing)
        cdef Py_ssize_t band, row, column
        with nogil:
            for band in range(0, layer.fan_in, 8):  # a few rows at a time suits the cache on both sides
                for column from 0 <= column < layer.fan_out by PANEL:
                    for row in range(band, min(band + 8, layer.fan_in)):
                        exchange(packed + layer.weights + offset_of(&layer.layout, row, column),
                                 plain + row * layer.fan_out + column,
                                 min(<Py_ssize_t>PANEL, layer.fan_out - column), packing)
            exchange(packed + layer.biases, plain_biases, layer.fan_out, packing)


cdef inline void exchange(real* packed, real* plain, Py_ssize_t count, bint packing) noexcept nogil:
    memcpy(packed if packing else plain, plain if packing else packed, count * sizeof(real))
