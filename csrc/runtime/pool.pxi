# A thread pool whose one operation is a parallel loop.
#
# Each thread is dealt a contiguous share of the tasks, so it meets the same data at every step. When it
# runs out it takes from the far end of its neighbours' shares, and the caller from everyone's. A loop ends when its
# tasks are done, not when its threads have all turned up: a thread that the system has set aside delays nobody unless
# it holds a task.
cimport cython
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from common cimport Task, Team, get_float_mode, monotonic_seconds, set_float_mode, spin_pause


cdef extern from "<stdatomic.h>" nogil:
    ctypedef uint64_t atomic_uint_least64_t
    enum memory_order:
        memory_order_relaxed
        memory_order_release
        memory_order_seq_cst
    void atomic_thread_fence(memory_order)
    uint64_t atomic_load(atomic_uint_least64_t*)
    void atomic_store(atomic_uint_least64_t*, uint64_t)
    void atomic_store_explicit(atomic_uint_least64_t*, uint64_t, memory_order)
    uint64_t atomic_fetch_add(atomic_uint_least64_t*, uint64_t)
    uint64_t atomic_fetch_sub(atomic_uint_least64_t*, uint64_t)
    bint atomic_compare_exchange_weak(atomic_uint_least64_t*, uint64_t*, uint64_t)

cdef extern from "runtime/threads.h" nogil:
    ctypedef struct Thread:
        pass
    ctypedef struct Bed:
        pass
    bint start_thread(Thread*, void* (*)(void*) noexcept nogil, void*)
    void join_thread(Thread*)
    void yield_core()
    void make_bed(Bed*)
    void lock_bed(Bed*)
    void unlock_bed(Bed*)
    void sleep_in(Bed*)
    void wake_sleeper(Bed*)

cdef enum:
    MOST_THREADS = 1024
    WORKERS_VISITS = 4  # shares, its own included; were each to visit all, the traffic would grow as their square
    SEAT_BYTES = 256  # whole pairs of cache lines, which some processors fetch together
    # A share is one word: the next task, the end of the tasks, and the size of the team that may take them.
    INDEX_BITS = 26
    INDEX_MASK = (1 << INDEX_BITS) - 1

MAX_THREADS = MOST_THREADS

# A waiting thread spins, then offers its core to others, then sleeps. Waking costs tens of microseconds,
# so the offer lasts long enough to bridge the return to Python between two calls.
cdef double SPIN_SECONDS = 20e-6
cdef double YIELD_SECONDS = 500e-6

cdef struct Seat:
    atomic_uint_least64_t share
    atomic_uint_least64_t bell  # goes up whenever there is news for this thread
    atomic_uint_least64_t asleep
    Bed bed
    Thread thread
    Crew* crew
    int number

cdef struct Crew:
    Team team  # first, so that a Team* is a Crew*
    char* seats  # seat 0 is the caller's
    atomic_uint_least64_t closing
    Task task
    void* context
    uint64_t float_mode, loops
    atomic_uint_least64_t unfinished


cdef inline Seat* seat_of(Crew* crew, int number) noexcept nogil:
    return <Seat*>(crew.seats + number * SEAT_BYTES)


cdef void ring(Seat* seat) noexcept nogil:
    # This writes the bell and reads `asleep`; the sleeper does the reverse. Both are sequentially
    # consistent, so at least one sees the other and no wake-up is lost.
    atomic_fetch_add(&seat.bell, 1)
    wake(seat)


cdef inline void wake(Seat* seat) noexcept nogil:
    if atomic_load(&seat.asleep):
        lock_bed(&seat.bed)
        unlock_bed(&seat.bed)
        wake_sleeper(&seat.bed)


cdef void wait_for_bell(Seat* seat, uint64_t heard) noexcept nogil:
    cdef double waited = 0, start = monotonic_seconds()
    while waited < YIELD_SECONDS:
        for _ in range(16):
            if atomic_load(&seat.bell) != heard:
                return
            spin_pause()
        if waited > SPIN_SECONDS:
            yield_core()
        waited = monotonic_seconds() - start
    lock_bed(&seat.bed)
    atomic_store(&seat.asleep, 1)
    while atomic_load(&seat.bell) == heard:
        sleep_in(&seat.bed)
    atomic_store(&seat.asleep, 0)
    unlock_bed(&seat.bed)


cdef inline Py_ssize_t claim(Seat* owner, int claimant) noexcept nogil:
    """Take a task from a share, or return -1."""
    cdef uint64_t first, end, share = atomic_load(&owner.share)
    while True:
        first, end = share & INDEX_MASK, (share >> INDEX_BITS) & INDEX_MASK
        # A straggler from an earlier, larger team must stay out.
        if first == end or claimant >= <int>(share >> 2 * INDEX_BITS):
            return -1
        if claimant == owner.number:
            if atomic_compare_exchange_weak(&owner.share, &share, share + 1):
                return first
        elif atomic_compare_exchange_weak(&owner.share, &share, share - (1 << INDEX_BITS)):
            return end - 1


cdef bint work(Crew* crew, int number) noexcept nogil:
    """Run tasks until none is left to claim. Return whether that finished the loop."""
    cdef int visit, size = <int>(atomic_load(&seat_of(crew, number).share) >> 2 * INDEX_BITS)
    cdef uint64_t done = 0
    cdef Py_ssize_t index
    for visit in range(size if number == 0 else min(size, <int>WORKERS_VISITS)):
        while True:
            index = claim(seat_of(crew, (number + visit) % size), number)
            if index < 0:
                break
            # The loop's description is read only after a claim, which keeps that loop from ending.
            if done == 0 and number != 0:
                set_float_mode(crew.float_mode)
            crew.task(crew.context, index, number)
            done += 1
    # The subtraction publishes this thread's results to whoever brings the count to zero.
    return done > 0 and atomic_fetch_sub(&crew.unfinished, done) == done


cdef void* serve(void* argument) noexcept nogil:
    cdef Seat* seat = <Seat*>argument
    cdef uint64_t heard
    while True:
        heard = atomic_load(&seat.bell)
        if atomic_load(&seat.crew.closing):
            return NULL
        if work(seat.crew, seat.number):
            ring(seat_of(seat.crew, 0))
        wait_for_bell(seat, heard)


cdef void run(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil:
    cdef Crew* crew = <Crew*>team
    cdef uint64_t first, end, heard, size = min(team.size, count)
    cdef Py_ssize_t index
    cdef int number
    if size <= 1 or count > INDEX_MASK:
        for index in range(count):
            task(context, index, 0)
        return
    crew.task, crew.context, crew.float_mode = task, context, get_float_mode()
    atomic_store_explicit(&crew.unfinished, count, memory_order_relaxed)
    heard = atomic_load(&seat_of(crew, 0).bell)
    for number in range(size):
        first, end = count * number // size, count * (number + 1) // size
        # Release: whoever claims from this share sees the description above, and the caller's data.
        atomic_store_explicit(
            &seat_of(crew, number).share, first | end << INDEX_BITS | size << 2 * INDEX_BITS, memory_order_release
        )
    # As `ring` does, but with one fence for all, so that the seats' cache lines are fetched together.
    crew.loops += 1
    for number in range(1, size):
        atomic_store_explicit(&seat_of(crew, number).bell, crew.loops, memory_order_release)
    atomic_thread_fence(memory_order_seq_cst)
    for number in range(1, size):
        wake(seat_of(crew, number))
    if not work(crew, 0):
        wait_for_bell(seat_of(crew, 0), heard)


@cython.final
cdef class Pool:
    """Threads for one caller at a time. The caller counts as the first of them."""

    cdef Crew crew
    cdef void* memory
    cdef int seated
    cdef object __weakref__
    cdef readonly object team  # a capsule of the Team, valid while the pool lives

    def __cinit__(self):
        assert sizeof(Seat) <= SEAT_BYTES
        self.memory = calloc(MOST_THREADS + 1, SEAT_BYTES)
        if self.memory == NULL:
            raise MemoryError
        self.crew.seats = <char*>self.memory + (-<uintptr_t>self.memory) % SEAT_BYTES
        self.crew.team.run = run
        self.team = PyCapsule_New(&self.crew.team, "fusedmlp.Team", NULL)
        self.resize(1)

    def resize(self, int size):
        """Use `size` threads from now on, starting those that are missing."""
        cdef Seat* seat
        if not 1 <= size <= MOST_THREADS:
            raise ValueError(f"a pool has 1 to {MOST_THREADS} threads, not {size}")
        while self.seated < size:
            seat = seat_of(&self.crew, self.seated)
            seat.crew, seat.number = &self.crew, self.seated
            make_bed(&seat.bed)
            if self.seated > 0 and not start_thread(&seat.thread, serve, seat):
                raise OSError(f"the system refused to start thread {self.seated + 1} of {size}; lower n_threads")
            self.seated += 1
        self.crew.team.size = size

    def forget_threads(self):
        """Start afresh in the child of a fork, where the threads are gone and their locks may be held."""
        memset(self.crew.seats, 0, self.seated * SEAT_BYTES)
        self.seated = 0
        self.resize(1)

    def __dealloc__(self):
        cdef int number
        atomic_store(&self.crew.closing, 1)
        for number in range(1, self.seated):
            ring(seat_of(&self.crew, number))
            join_thread(&seat_of(&self.crew, number).thread)
        free(self.memory)
