"""The parts that need no vector instructions: the CPU check, the thread pool, the shuffle and the column sums."""
include "runtime/pool.pxi"
include "runtime/shuffle.pxi"
include "runtime/survey.pxi"


cdef extern from "runtime/cpu.h":
    bint cpu_has_avx2()
    bint cpu_has_avx512()


def cpu_instruction_sets():
    """Return the instruction sets that this CPU can run, fastest first."""
    present = {"avx512": cpu_has_avx512(), "avx2": cpu_has_avx2(), "portable": True}
    return [name for name in present if present[name]]
