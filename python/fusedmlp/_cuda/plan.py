"""Which kernels take a batch, and how its work is cut up.

Sums follow the plan, so only the shapes and the kind of GPU may decide it: never the free memory, or the time.
The thresholds come from counting operations and bytes. None has been tuned on hardware.
"""

from dataclasses import dataclass
from itertools import pairwise

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._cuda.gpu import Gpu
from fusedmlp._cuda.layout import divide_up, padded
from fusedmlp._cuda.source import CONSTANTS, THREADS
from fusedmlp._cuda.stages import Stage, fuse

SUM_BYTES = 64  # of shared memory, which `block_sum` takes
MOST_WINDOW_LENGTH = 32
CUBLAS_SCRATCH_BYTES = 32 << 20  # as NVIDIA advises for an H100
_SMALL_TILE = CONSTANTS["SMALL_TILE"]

_MICRO_BATCH_BYTES = 512 << 20  # of values, slopes and deltas
_MOST_MICRO_BATCH_ROWS = 1 << 16
_MOST_NARROW_WIDTH = CONSTANTS["NARROW_WIDTH"]
_MOST_NARROW_INPUTS = 1024  # beyond this, more blocks should share the first layer
# The narrow kernel's blocks each read every weight. These two say when that costs more than further launches would.
_MOST_NARROW_WORK = 1 << 28  # multiply-adds going forward, in the mean layer
_LEAST_SPREAD_WEIGHTS = 1 << 16  # in a first layer that gets a launch of its own while most multiprocessors would idle
_LEAST_CUBLAS_PRODUCT = 1 << 28  # multiply-adds
_LEAST_LARGE_TILES = 0.75  # for each multiprocessor; with fewer, small tiles keep more of them busy
_LEAST_PART_ROWS = 256  # with fewer, a kernel to add up the parts costs more than they save
_MOST_PARTS = 64
_MOST_PART_ELEMENTS = 1 << 26  # in all the parts together
_MOST_WINDOW_WORK = 1 << 33  # multiply-adds going forward: milliseconds, as a window cannot be interrupted
_MOST_WINDOW_BYTES = 16 << 20  # of inputs and targets, which a window may have to bring with it


@dataclass(frozen=True, slots=True)
class Narrow:
    """The shape of the blocks that take rows through every dense layer."""

    groups: int
    rows: int
    pitch: int
    shared_bytes: int
    first_held: int  # the tensor that it starts from, after any stages that have launches of their own
    lowest_delta: int  # the lowest tensor whose deltas it can find


@dataclass(frozen=True, slots=True)
class Plan:
    """A batch goes through in micro-batches, whose gradients are sums of *parts*. A graph holds a *window* of them."""

    stages: list[Stage]
    micro_batch_rows: int
    window_length: int  # in micro-batches
    narrow: Narrow | None  # None for a launch to each stage
    by_cublas: tuple[bool, ...]  # for each stage's three products
    tiles: tuple[int, ...]  # the side of a tile of each tensor
    gradient_tile: int
    parts: int
    lanes: int  # the threads that score one row

    @property
    def window_rows(self) -> int:
        """The most rows of a window."""
        return self.window_length * self.micro_batch_rows

    @property
    def scored_rows(self) -> int:
        """The rows that one block scores."""
        return self.narrow.rows if self.narrow else THREADS // self.lanes


def make_plan(
    architecture: Architecture,
    gpu: Gpu,
    batch_rows: int,
    batches: int,
    members: int = 1,
    every_layer: bool = False,
    has_tangents: bool = False,
) -> Plan:
    """Plan a pass of some batches, each of at most this many rows, for some networks side by side."""
    stages, itemsize = fuse(architecture, every_layer), architecture.dtype.itemsize
    sizes = [stage.width for stage in stages]
    shapes = [(sizes[i - 1], sizes[i]) if stage.kind == "dense" else (0, 0) for i, stage in enumerate(stages)]
    weights = [fan_in * fan_out for fan_in, fan_out in shapes]
    fitting = max(_MICRO_BATCH_BYTES // (3 * members * sum(map(padded, sizes)) * itemsize), 1)
    rows = min(batch_rows, _MOST_MICRO_BATCH_ROWS, 1 << fitting.bit_length() - 1)
    multiprocessors = max(gpu.multiprocessors // members, 1)  # for each network

    narrow = None if has_tangents else _narrow(stages, itemsize, rows, multiprocessors, gpu.shared_bytes)
    # cuBLAS would take a group's networks one at a time, and could not give each its own number of rows.
    may_use_cublas = narrow is None and members == 1
    by_cublas = tuple(may_use_cublas and count > 0 and rows * count >= _LEAST_CUBLAS_PRODUCT for count in weights)

    def tile_side(large_tiles: int) -> int:
        return _SMALL_TILE * (2 if itemsize == 4 and large_tiles >= _LEAST_LARGE_TILES * multiprocessors else 1)

    def gradient_tiles(side: int) -> int:
        own = (shape for shape, elsewhere in zip(shapes, by_cublas, strict=True) if not elsewhere)
        return sum(divide_up(fan_in, side) * divide_up(fan_out, side) for fan_in, fan_out in own)

    large = 2 * _SMALL_TILE
    tiles = (tile_side(divide_up(rows, large) * divide_up(size, large) * (size > _SMALL_TILE)) for size in sizes)
    elements = sum(fan_in * fan_out for fan_in, fan_out in architecture.weight_shapes)
    most_parts = max(min(rows // _LEAST_PART_ROWS, _MOST_PARTS, _MOST_PART_ELEMENTS // elements), 1)
    gradient_tile = tile_side(gradient_tiles(large) * most_parts)
    parts = min(max(2 * multiprocessors // max(gradient_tiles(gradient_tile), 1), 1), most_parts)

    row_bytes = (architecture.inputs + sizes[-1]) * itemsize
    window_rows = min(_MOST_WINDOW_WORK // sum(weights), _MOST_WINDOW_BYTES // row_bytes)
    window = min(max(window_rows // rows, 1), MOST_WINDOW_LENGTH, batches) if rows == batch_rows else 1
    lanes = min(lanes_for(sizes[-1]), THREADS // narrow.rows if narrow else THREADS)
    return Plan(stages, rows, window, narrow, by_cublas, tuple(tiles), gradient_tile, parts, lanes)


def lanes_for(outputs: int) -> int:
    """Return how many threads should share a row of this many outputs."""
    return min(1 << (outputs - 1).bit_length(), CONSTANTS["WARP"])


def product_shared_bytes(tile: int, itemsize: int) -> int:
    """Return the shared memory of a product with tiles of this side: its totals, and a slab of each operand."""
    return SUM_BYTES + (tile * tile + 2 * (CONSTANTS["SLAB_SIZE"] // tile) * (tile + 4)) * itemsize


def _narrow(
    stages: list[Stage], itemsize: int, rows: int, multiprocessors: int, most_shared_bytes: int
) -> Narrow | None:
    """Give each block as few rows as leave no block waiting for a multiprocessor, if all layers are narrow."""
    encoded = sum(stage.kind == "encode" for stage in stages)
    if any(stage.kind != "dense" or stage.skip >= 0 for stage in stages[encoded + 1 :]):
        return None
    sizes = [stage.width for stage in stages[encoded:]]
    weights = [fan_in * fan_out for fan_in, fan_out in pairwise(sizes)]
    if max(sizes[1:]) > _MOST_NARROW_WIDTH or rows * sum(weights) > _MOST_NARROW_WORK * len(weights):
        return None
    group_rows = CONSTANTS["NARROW_ROW_BYTES"] // itemsize
    would_idle = 2 * divide_up(rows, group_rows) <= multiprocessors
    is_spread = sizes[0] > _MOST_NARROW_INPUTS or (would_idle and weights[0] > _LEAST_SPREAD_WEIGHTS)
    pitch = padded(max(sizes[is_spread:])) // 4 | 1
    first_held = encoded + is_spread
    lowest_delta = encoded + (is_spread or sizes[0] > _MOST_NARROW_WIDTH)
    chosen, groups = None, 1
    while groups <= CONSTANTS["NARROW_GROUPS"]:
        shared_bytes = SUM_BYTES + group_rows * (CONSTANTS["NARROW_PLANE"] + groups * pitch) * 4 * itemsize
        if shared_bytes > most_shared_bytes:
            break
        chosen = Narrow(groups, groups * group_rows, pitch, shared_bytes, first_held, lowest_delta)
        if divide_up(rows, chosen.rows) < multiprocessors:  # one more prepares the update
            break
        groups *= 2
    return chosen
