// Everything that Python and the kernels must agree on.
//
// `_cuda/source.py` reads the constants, codes and structs from this file, so they are written down once. It knows
// only the plain forms used here: one declaration to a line.

constexpr int THREADS = 256;  // in every block of every kernel
constexpr int WARP = 32;

// The tiled product. A tile is SMALL_TILE or twice that on a side, and a slab of one operand holds SLAB_SIZE numbers.
constexpr int SMALL_TILE = 32;
constexpr int SLAB_SIZE = 2048;

// The narrow kernel.
constexpr int NARROW_WIDTH = 256;     // the widest layer that it can compute
constexpr int NARROW_GROUPS = 4;      // the most groups of rows in a block
constexpr int NARROW_ROW_BYTES = 32;  // a group has as many rows as this holds numbers
constexpr int NARROW_PLANE = 320;     // quads for one row of partial sums from each thread, with padding

constexpr int MIXES = 3;  // values that an encoder makes of a periodic number

enum Activation { IDENTITY, RELU, LEAKY_RELU, SIGMOID, TANH, GELU, SILU, EXP, STEP, SOFTMAX };
enum Loss { NO_LOSS, CROSS_ENTROPY, POISSON, PERCEPTRON, SQUARED_ERROR, ABSOLUTE_ERROR, HUBER, QUANTILE, LINEAR };

// A matrix as a user may have it. Steps count numbers.
struct Matrix {
    const real* data;
    long long row_step;
    long long column_step;
};

// One layer's dropout in one step.
struct Dropout {
    real rate;
    real scale;  // 1 / (1 - rate)
};

// Layer 0 is the inputs, after any encoder.
// All matrices are row-major, and their rows are padded with zeros to whole quads.
struct Layer {
    int width;
    Activation activation;
    const real* weights;  // (padded width of the layer below, width)
    const real* biases;
    real* values;         // (rows, width); null where nothing reads them
    real* slopes;         // null unless the backward pass needs them and the values do not give them
    real* deltas;         // in the last layer these take the place of the values
    const Dropout* dropouts;  // one for each slot; null for none
};

// One of an encoder's matrices, in the parameters or any vector laid out like them.
struct Group {
    long long offset;
    int stride;
    int rows;
};

struct Encoder {
    const int* table_starts;  // each category's first row, and then the end; null if there is no encoder
    int plain;
    int periodic;
    int embedding;
    Group scales;
    Group waves;
    Group table;
    real* unscaled;  // layer 0's values before their scales; null unless the encoder is trained
    const int* swap_owners;  // the feature of each raw column; null for no swaps
    double swap_rate;
};

// The part of one layer's weights or biases that one block looks after.
struct Tile {
    long long offset;  // of its first element, in the parameters or any vector laid out like them
    int stride;
    int layer;         // an encoder's groups count as layers after the last
    int is_bias;
    int first_row;
    int rows;
    int first_column;
    int columns;       // padded
    int parts;         // of its gradient; 0 if it is frozen
};

// Some rows of a batch, as far as a graph may freeze them. This is passed by value.
struct Chunk {
    long long batch_rows;
    int rows;
    int slot;  // which of the job's steps has the rest
    int starts_batch;
    int ends_batch;
};

// What changes from one replay of a graph to the next.
struct Step {
    long long position;   // of the chunk's first row in the epoch
    long long first_row;  // where that row is in the job's order, or without one in its data
    long long record;     // which of the job's losses is the chunk's
    double rate;
    double l2;
    double fade;          // the share of the swaps and the weight decay that applies
    unsigned long long dropout_key;
};

struct Data {
    Matrix inputs;
    const long long* input_rows;  // each row's place in a matrix that others share; may be null
    const long long* order;
    const int* labels;  // class indices, or else
    const real* targets;      // (rows, outputs), not padded
    const double* sample_weights;
    double weight_scale;
};

struct Objective {
    Loss loss;
    Activation output;
    const real* settings;  // one for each output
    int lanes;             // the threads that share a row: a power of two, up to a warp
    int row_terms;         // a slot has a term for each block of rows, then one for each tile's penalty
    int slot_terms;
    double* terms;         // (slots, slot_terms), zero between uses
    double* losses;
    int* overflowed;       // set if an input or an output is not finite; may be null
};

struct Gradient {
    real* parts;          // (parts, vector_size): each sums its own rows of the chunk
    long long vector_size;
    int part_rows;
    int is_settled;       // whether `settle` adds the parts up into the first
    double* wide_total;   // of a batch's earlier chunks; null if a batch is one chunk
    double* squares;      // one sum for each tile, and then the scale that clips them
    double clip_norm;     // 0 for none
};

// What one layer's rates and weight decay are multiplied by. With 0 for the weights, it is frozen.
struct Factors {
    double weights;
    double biases;
    double decay;
};

// The numbers of one layer's weights or biases for one step, worked out once.
struct Coefficients {
    real rate;
    real epsilon;
    real decay;
};

struct Optimizer {
    real* first_moment;   // Adam's decaying sum, or SGD's velocity; null for plain SGD
    real* second_moment;  // null for SGD
    double* beta_sums;    // (groups, 2): what divides Adam's sums into means
    const Factors* factors;
    Coefficients* coefficients;  // (groups, 2)
    double beta1;         // or the momentum
    double beta2;
    double epsilon;
    double weight_decay;
    int epsilon_before_correction;
    int nesterov;
};

// One model's share of a launch. blockIdx.z chooses it, so that models of one shape can train side by side.
struct Job {
    int depth;
    int groups;        // the layers, and an encoder's three
    int lowest_delta;  // the layer at which the narrow kernel's backward pass ends
    int tile_count;
    const Layer* layers;  // depth + 1
    const Tile* tiles;
    const Step* steps;
    real* parameters;
    Data data;
    Encoder encoder;
    Objective objective;
    Gradient gradient;
    Optimizer optimizer;
};
