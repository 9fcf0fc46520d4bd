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

constexpr int AMPLITUDES = 3;  // of each of a periodic layer's cosines

enum Activation { IDENTITY, RELU, LEAKY_RELU, SIGMOID, TANH, GELU, SILU, SINE, SOFTPLUS, ELU, MISH, EXP, STEP, SOFTMAX };
enum Loss {
    NO_LOSS, CROSS_ENTROPY, POISSON, GAMMA, TWEEDIE, PERCEPTRON, SQUARED_ERROR, ABSOLUTE_ERROR, HUBER, QUANTILE, LINEAR
};

// What a launch finds. Tangents go forward like the values, and are kept where the deltas would be.
enum Pass { VALUES, TANGENTS, DELTAS };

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

// Tensor 0 holds the inputs, and the last the raw outputs. Each but the first comes with the stage that produces it from
// the one below, as `_cuda/stages.py` describes it. A pointer is null for a part that the stage lacks, or nothing reads.
// All matrices are row-major, and their rows are padded with zeros to whole quads.
struct Tensor {
    int width;
    Activation activation;
    const real* weights;  // (padded width of the tensor below, width), or one row for a scale
    const real* biases;
    real* values;         // (rows, width)
    real* slopes;         // unless the values give them
    real* deltas;         // before the activation; in the last tensor these take the place of the values
    const Dropout* dropouts;  // one for each of a window's micro-batches
    int dropout_stream;   // which of the step's streams of random bits makes the masks
    int skip;             // the tensor whose values are added before the activation, or -1
    int first_adder;      // the first tensor that has this one for its skip, or -1
    int next_adder;       // the next that has the same skip as this one, or -1
    int first_embedded;   // after input layers, the column at which the embedding's values begin
    double epsilon;       // above 0 if the stage normalises
    real* inverse_deviations;  // of each row that it normalised
    real* unscaled;       // what a scale multiplies
};

// Where an input layer's weights lie, in the parameters or any vector laid out like them.
struct Weights {
    long long offset;
    int stride;
    int rows;
    int columns;
};

// Periodic and Embedding, of which either may be empty. The codes are a raw row's last columns.
struct InputLayers {
    int first_periodic;       // the first raw column that the periodic layer replaces
    int first_code;
    int categories;
    int swap_stream;          // which of the step's streams of random bits chooses the swaps
    const int* level_starts;  // each category's first row of the embedding, and then the end
    Weights periodic;
    Weights embedding;
    int clears_gradient;      // whether each forward pass clears all of the embedding's gradient
    // For a lazy embedding, else null. The first has a slot for each code of a batch, with its level if no earlier code
    // has that level, and otherwise -1. The second has each level's row of the first, which may be out of date.
    int* new_levels;          // (rows, categories)
    int* first_rows;
    const int* swap_owners;   // the feature of each raw column; null for no swaps
    double swap_rate;
};

// The part of one layer's weights or biases that one block looks after.
struct Tile {
    long long offset;  // of its first element, in the parameters or any vector laid out like them
    int stride;
    int layer;         // its index among the weighted layers
    int output;        // the tensor that a dense layer or a scale produces
    int is_bias;
    int is_scale;
    int is_penalized;
    int is_lazy;       // If so, its rows are slots of `new_levels`, and its offset is in the embedding's first row.
    int first_row;
    int rows;
    int first_column;
    int columns;       // padded
    int parts;         // of its gradient; 0 if it is frozen
};

// A launch covers the most rows that any job has, and a job may have none.
struct MicroBatch {
    long long batch_rows;
    long long rows_before;  // in its batch
    int rows;
    int ends_batch;  // Python reads this and `rows` as a pair.
    int index;  // in its window, and so in the job's steps; `micro_batch` sets it
};

// What changes from one replay of a graph to the next.
struct Step {
    MicroBatch micro;
    long long position;   // of the micro-batch's first row in the epoch
    long long first_row;  // where that row is in the job's order, or without one in its data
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
    int row_terms;         // a micro-batch has a term for each block of rows, then one for each tile's penalty
    int term_count;
    double* terms;         // (micro-batches of a window, term_count), zero between uses
    double* losses;        // one for each micro-batch of the window
    int* overflowed;       // set if an input, a prediction or an update may not be finite; may be null
};

struct Gradient {
    real* parts;          // (parts, vector_size): each sums its own rows of the micro-batch
    long long vector_size;
    int part_rows;
    int is_reduced;       // whether `reduce_parts` adds the parts up into the first
    double* wide_total;   // of a batch's earlier micro-batches; null if a batch is one micro-batch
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
    double* beta_sums;    // (layers, 2): what divides Adam's sums into means
    const Factors* factors;
    Coefficients* coefficients;  // (layers, 2)
    double beta1;         // or the momentum
    double beta2;
    double epsilon;
    double weight_decay;
    real* average;        // of the parameters; null for none
    double* average_count;
    double average_decay;
    int epsilon_before_correction;
    int nesterov;
};

// One network's share of a launch. blockIdx.z chooses it, so that networks of one shape can train side by side.
struct Job {
    int depth;  // the number of stages after the inputs
    int layer_count;  // of weighted layers
    int first_held;    // the tensor at which the narrow kernel's forward pass begins
    int lowest_delta;  // and the one at which its backward pass ends
    int tile_count;
    const Tensor* tensors;  // depth + 1
    const Tile* tiles;
    const Step* steps;
    real* parameters;
    Data data;
    InputLayers input_layers;
    Objective objective;
    Gradient gradient;
    Optimizer optimizer;
};
