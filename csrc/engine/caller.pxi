# Native code's ties to the Python thread that called it: its threads, its floating-point mode, Ctrl-C and the time.

cdef double CLOCK_WORK = 2e5  # multiply-adds between looks at the clock, which is too slow for every tiny step
cdef double SIGNAL_SECONDS = 0.04  # between looks for Ctrl-C, which may have to wait for the GIL

cdef struct Caller:
    Team* team
    uint64_t own_mode
    double work, next_signal_check
    bint worth_timing  # whether enough has been done since the training loop last looked at the clock


cdef Team* team_in(capsule) except NULL:
    return <Team*>PyCapsule_GetPointer(capsule, "fusedmlp.Team")


cdef Caller enter(team) except *:
    """Begin a call. Every path out of it must pass through `leave`."""
    cdef Caller caller
    caller.team = team_in(team)
    caller.own_mode = get_float_mode()
    # The moments of a dead unit decay into subnormal numbers and stay there, where arithmetic is very slow.
    set_float_mode(FLUSHING_FLOAT_MODE)
    caller.work, caller.worth_timing = 0, False
    caller.next_signal_check = monotonic_seconds() + SIGNAL_SECONDS
    return caller


cdef inline void leave(const Caller* caller) noexcept nogil:
    set_float_mode(caller.own_mode)


cdef inline void run(Caller* caller, Task task, void* context, Py_ssize_t count) noexcept nogil:
    caller.team.run(caller.team, task, context, count)


cdef int check_signals(Caller* caller, double work) except -1 nogil:
    """Before `work` more multiply-adds: now and then, let signal handlers run."""
    caller.work += work
    if caller.work < CLOCK_WORK:
        return 0
    caller.work, caller.worth_timing = 0, True
    if monotonic_seconds() > caller.next_signal_check:
        leave(caller)
        with gil:
            PyErr_CheckSignals()
        set_float_mode(FLUSHING_FLOAT_MODE)
        caller.next_signal_check = monotonic_seconds() + SIGNAL_SECONDS
    return 0


cdef int call_back(Caller* caller, void* callback, Py_ssize_t first, Py_ssize_t count) except -1 nogil:
    leave(caller)
    with gil:
        (<object>callback)(first, count)
    set_float_mode(FLUSHING_FLOAT_MODE)
    caller.worth_timing = True
    return 0
