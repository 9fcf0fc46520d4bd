# Makes `cdef inline` binding in a generated C file: cmake -DFILE=<path> -P force_inline.cmake
#
# A tile stays in registers only if it is inlined, and Cython has no way to insist. Redefining CYTHON_INLINE
# would also reach Cython's own helpers, some of which are recursive.
file(READ ${FILE} code)
string(REGEX REPLACE "\nstatic CYTHON_INLINE ([^(\n]*__pyx_f_)" "\nstatic inline __attribute__((always_inline)) \\1"
       forced "${code}")
if(forced STREQUAL code)
  message(FATAL_ERROR "Found no inline function in ${FILE}: this version of Cython names them differently")
endif()
file(WRITE ${FILE} "${forced}")
