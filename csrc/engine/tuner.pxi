# Finding the fastest number of threads by trying.
#
# Whether another thread pays depends on what no plan can know: how far apart the cores are, whether they are two halves
# of one, and who else is using them. No result depends on the count, so training may change it between any two steps.

cdef enum Phase:
    WAITING, TIMING_BEST, WARMING_UP, TIMING_CANDIDATE

cdef double PHASE_SECONDS = 250e-6
cdef double LEAST_GAIN = 0.95
# The wait until the next trial, as a multiple of the last one's length. It is short after a change of count,
# since that may have been luck, or a further change may gain more.
cdef double WAIT_AFTER_LOSS = 30, WAIT_AFTER_WIN = 3


@cython.final
cdef class Tuner:
    """Now and then, times twice or half the threads against the best count so far. It lasts from call to call."""

    cdef readonly int best
    cdef int most, threads
    cdef bint upward
    cdef Phase phase
    cdef double seconds, wait, trial_seconds, best_pace
    cdef Py_ssize_t steps

    def __init__(self, int first, int most):
        self.best, self.threads, self.most, self.upward = first, first, most, True
        self.wait = PHASE_SECONDS

    cpdef int next_count(self, Py_ssize_t steps, double seconds) noexcept nogil:
        """Take note of some steps, and return the number of threads for the next."""
        self.steps += steps
        self.seconds += seconds
        if self.steps < 2 or self.seconds < (self.wait if self.phase == WAITING else PHASE_SECONDS):
            return self.threads
        self.trial_seconds = 0 if self.phase == WAITING else self.trial_seconds + self.seconds
        if self.phase == TIMING_BEST:
            self.best_pace = self.seconds / self.steps
            self.upward = self.best == 1 or (self.upward and self.best < self.most)
            self.threads = min(2 * self.best, self.most) if self.upward else (self.best + 1) // 2
        elif self.phase == TIMING_CANDIDATE:
            if self.seconds / self.steps < LEAST_GAIN * self.best_pace:
                self.best, self.wait = self.threads, WAIT_AFTER_WIN * self.trial_seconds
            else:
                self.threads = self.best
                self.wait = WAIT_AFTER_LOSS * self.trial_seconds
                self.upward = not self.upward
        self.phase = WAITING if self.phase == TIMING_CANDIDATE else <Phase>(self.phase + 1)
        self.steps, self.seconds = 0, 0
        return self.threads
