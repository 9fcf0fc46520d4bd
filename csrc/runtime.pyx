"""The parts that need no vector instructions: the CPU check, the thread pool, the shuffle and the column sums."""
cimport common

include "runtime/pool.pxi"
include "runtime/shuffle.pxi"
include "runtime/survey.pxi"


def cpu_instruction_sets():
    """Return the instruction sets that this CPU can run, fastest first."""
    present = {"avx512": common.cpu_has_avx512(), "avx2": common.cpu_has_avx2(), "portable": True}
    return [name for name in present if present[name]]
