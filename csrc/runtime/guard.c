/* The entry point of an engine that not every CPU can run. Tools that walk packages import all of them.
 *
 * The compiler may use the instruction set anywhere in the engine, even in the code that sets up the module, so the
 * check has this file, and the baseline's flags, to itself. CMakeLists.txt defines the FM_ names.
 */
#include <Python.h>

#include "cpu.h"

PyObject *init_engine(void); /* Cython's entry point, renamed */

PyMODINIT_FUNC FM_ENTRY(void) {
    if (FM_CPU_CHECK()) return init_engine();
    PyErr_SetString(PyExc_ImportError, "this CPU cannot run the " FM_ISA " build of fusedmlp's engine");
    return NULL;
}
