cmake_minimum_required(VERSION 3.26)
project(fusedmlp LANGUAGES C)

option(FUSEDMLP_TEST_BUILDS "Also build the AVX-512 geometry from the portable header, to test it on any CPU" OFF)
option(FUSEDMLP_DEBUG "Check bounds in Cython code and keep debug information" OFF)
set(FUSEDMLP_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")
set(FUSEDMLP_ISAS portable avx2 avx512 CACHE STRING "The engines to build. Leave some out only to shorten a check")

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "fusedmlp needs GCC or Clang (clang-cl on Windows): its kernels use their vector extensions")
endif()
if((WIN32 OR CYGWIN) AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  message(FATAL_ERROR "fusedmlp needs Clang on Windows, where GCC does not align the stack for AVX")
endif()
set(CMAKE_C_STANDARD 11)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

set(CSRC ${PROJECT_SOURCE_DIR}/csrc)
set(NATIVE fusedmlp/_native)
file(GLOB_RECURSE CYTHON_PARTS CONFIGURE_DEPENDS ${CSRC}/*.pxi ${CSRC}/*.pxd)
if(FUSEDMLP_DEBUG)
  set(CHECKED True)
  add_compile_options(-g)
else()
  set(CHECKED False)
endif()

# Every rounding is spelt out in the source, so results cannot depend on how the compiler treats one tile or another.
set(FLAGS -O3 -ffp-contract=off -fno-math-errno -Wno-psabi)
if(MSVC)
  list(TRANSFORM FLAGS PREPEND /clang:)
endif()
add_compile_options(${FLAGS})
if(MINGW AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  # Older Pythons' headers define this only for Microsoft's ABI, and without it take size_t for 32 bits.
  add_compile_definitions(MS_WIN64)
endif()

if(FUSEDMLP_SANITIZE)
  # Instrumented tiles take minutes to compile if they are inlined and unrolled.
  add_compile_options(-O1 -g1 -fsanitize=${FUSEDMLP_SANITIZE} -fno-sanitize-recover=all)
  add_compile_definitions(FM_SANITIZE)
  add_link_options(-fsanitize=${FUSEDMLP_SANITIZE})
endif()

function(add_cython_module name source)
  set(generated ${PROJECT_BINARY_DIR}/${name}.c)
  if(NOT FUSEDMLP_SANITIZE)
    set(force_inline COMMAND ${CMAKE_COMMAND} -DFILE=${generated} -P ${CSRC}/force_inline.cmake)
  endif()
  add_custom_command(
    OUTPUT ${generated}
    COMMAND Python::Interpreter -m cython -3 -I ${CSRC} --module-name fusedmlp._native.${name}
            -X boundscheck=${CHECKED},wraparound=False,cdivision=True,auto_pickle=False,binding=False
            ${CSRC}/${source} -o ${generated}
    ${force_inline}
    DEPENDS ${CSRC}/${source} ${CSRC}/force_inline.cmake ${CYTHON_PARTS}
    VERBATIM)
  python_add_library(${name} MODULE WITH_SOABI ${generated})
  target_include_directories(${name} PRIVATE ${CSRC})
  install(TARGETS ${name} DESTINATION ${NATIVE})
endfunction()

# add_engine(<name> <header in csrc/simd> <compiler flags>...) builds engine.pyx for both float types.
function(add_engine isa header)
  if(NOT isa IN_LIST FUSEDMLP_ISAS)
    return()
  endif()
  foreach(bits 32 64)
    set(name ${isa}_float${bits})
    add_cython_module(${name} engine.pyx)
    if(NOT WIN32)  # where the C library has the mathematics too
      target_link_libraries(${name} PRIVATE m)
    endif()
    target_compile_definitions(${name} PRIVATE FM_SIMD_HEADER="simd/${header}" FM_FLOAT64=$<EQUAL:${bits},64>)
    # A tile stays in registers only if its loops are unrolled, however long the epilogue, and if it is not
    # inlined into a caller that needs registers too.
    target_compile_options(${name} PRIVATE
      "$<$<C_COMPILER_ID:GNU>:--param=max-completely-peeled-insns=4000;-fno-inline-functions;-fno-inline-functions-called-once>"
      "$<$<C_COMPILER_ID:Clang,AppleClang>:SHELL:-mllvm -unroll-threshold=4000>")
    set(generated ${PROJECT_BINARY_DIR}/${name}.c)
    set_property(SOURCE ${generated} PROPERTY COMPILE_OPTIONS ${ARGN})
    if(NOT header STREQUAL "portable.h")
      # Python enters through guard.c, which is built for the baseline, and not through Cython's own function.
      set_property(SOURCE ${generated} PROPERTY COMPILE_DEFINITIONS PyInit_${name}=init_engine CYTHON_NO_PYINIT_EXPORT)
      target_sources(${name} PRIVATE ${CSRC}/runtime/guard.c)
      target_compile_definitions(${name} PRIVATE FM_ENTRY=PyInit_${name} FM_CPU_CHECK=cpu_has_${isa} FM_ISA="${isa}")
    endif()
    install(FILES python/${NATIVE}/engine.pyi DESTINATION ${NATIVE} RENAME ${name}.pyi)
  endforeach()
endfunction()

# The runtime holds the CPU check, so it is built for the baseline.
add_cython_module(runtime runtime.pyx)
target_link_libraries(runtime PRIVATE Threads::Threads)

add_engine(portable portable.h)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TARGETS_X86_64)
if(TARGETS_X86_64)
  set(AVX2_FLAGS -mavx2 -mfma -mbmi)
  add_engine(avx2 avx2.h ${AVX2_FLAGS})
  add_engine(avx512 avx512.h ${AVX2_FLAGS} -mavx512f -mavx512dq)
endif()
if(FUSEDMLP_TEST_BUILDS)
  list(APPEND FUSEDMLP_ISAS avx512_geometry)
endif()
add_engine(avx512_geometry portable.h -DVECTOR_BYTES=64 -DTILE_VECTORS=4 -O1)

# CuPy compiles these where they are used, so building needs no CUDA toolkit.
file(GLOB CUDA_SOURCES CONFIGURE_DEPENDS ${CSRC}/cuda/*.cu ${CSRC}/cuda/*.cuh)
install(FILES ${CUDA_SOURCES} ${CSRC}/kernels/coefficients.h DESTINATION ${NATIVE}/cuda)
