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
    ctypedef struct Condition:
        pass
    bint start_thread(Thread*, void* (*)(void*) noexcept nogil, void*)
    void join_thread(Thread*)
    void yield_core()
    void init_condition(Condition*)
    void lock_condition(Condition*)
    void unlock_condition(Condition*)
    void wait_on(Condition*)
    void signal_condition(Condition*)

cdef enum:
    MOST_THREADS = 1024
    SHARES_VISITED = 4  # by a worker, its own included. If each visited all, the traffic would grow as their square.
    WORKER_BYTES = 256  # whole pairs of cache lines, which some processors fetch together
    # A share is one word: the next task, the end of the tasks, and the size of the team that may take them.
    INDEX_BITS = 26
    INDEX_MASK = (1 << INDEX_BITS) - 1

MAX_THREADS = MOST_THREADS

# A waiting thread spins, then offers its core to others, then sleeps. Waking costs tens of microseconds,
# so the offer lasts long enough to bridge the return to Python between two calls.
cdef double SPIN_SECONDS = 20e-6
cdef double YIELD_SECONDS = 500e-6

cdef struct Worker:
    atomic_uint_least64_t share
    atomic_uint_least64_t generation  # goes up whenever there is news for this thread
    atomic_uint_least64_t asleep
    Condition condition
    Thread thread
    PoolState* pool
    int number

cdef struct PoolState:
    Team team  # first, so that a Team* is a PoolState*
    char* workers  # worker 0 is the caller's
    atomic_uint_least64_t closing
    Task task
    void* context
    uint64_t float_mode, loops
    atomic_uint_least64_t unfinished


cdef inline Worker* worker_at(PoolState* pool, int number) noexcept nogil:
    return <Worker*>(pool.workers + number * WORKER_BYTES)


cdef void notify(Worker* worker) noexcept nogil:
    # This writes the generation and reads `asleep`; the sleeper does the reverse. Both are sequentially
    # consistent, so at least one sees the other and no wake-up is lost.
    atomic_fetch_add(&worker.generation, 1)
    wake(worker)


cdef inline void wake(Worker* worker) noexcept nogil:
    if atomic_load(&worker.asleep):
        lock_condition(&worker.condition)
        unlock_condition(&worker.condition)
        signal_condition(&worker.condition)


cdef void wait_for_news(Worker* worker, uint64_t seen) noexcept nogil:
    cdef double waited = 0, start = monotonic_seconds()
    while waited < YIELD_SECONDS:
        for _ in range(16):
            if atomic_load(&worker.generation) != seen:
                return
            spin_pause()
        if waited > SPIN_SECONDS:
            yield_core()
        waited = monotonic_seconds() - start
    lock_condition(&worker.condition)
    atomic_store(&worker.asleep, 1)
    while atomic_load(&worker.generation) == seen:
        wait_on(&worker.condition)
    atomic_store(&worker.asleep, 0)
    unlock_condition(&worker.condition)


cdef inline Py_ssize_t claim(Worker* owner, int claimant) noexcept nogil:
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


cdef bint work(PoolState* pool, int number) noexcept nogil:
    """Run tasks until none is left to claim. Return whether that finished the loop."""
    cdef int visit, size = <int>(atomic_load(&worker_at(pool, number).share) >> 2 * INDEX_BITS)
    cdef uint64_t done = 0
    cdef Py_ssize_t index
    for visit in range(size if number == 0 else min(size, <int>SHARES_VISITED)):
        while True:
            index = claim(worker_at(pool, (number + visit) % size), number)
            if index < 0:
                break
            # The loop's description is read only after a claim, which keeps that loop from ending.
            if done == 0 and number != 0:
                set_float_mode(pool.float_mode)
            pool.task(pool.context, index, number)
            done += 1
    # The subtraction publishes this thread's results to whoever brings the count to zero.
    return done > 0 and atomic_fetch_sub(&pool.unfinished, done) == done


cdef void* serve(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef uint64_t seen
    while True:
        seen = atomic_load(&worker.generation)
        if atomic_load(&worker.pool.closing):
            return NULL
        if work(worker.pool, worker.number):
            notify(worker_at(worker.pool, 0))
        wait_for_news(worker, seen)


cdef void run(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil:
    cdef PoolState* pool = <PoolState*>team
    cdef uint64_t first, end, seen, size = min(team.size, count)
    cdef Py_ssize_t index
    cdef int number
    if size <= 1 or count > INDEX_MASK:
        for index in range(count):
            task(context, index, 0)
        return
    pool.task, pool.context, pool.float_mode = task, context, get_float_mode()
    atomic_store_explicit(&pool.unfinished, count, memory_order_relaxed)
    seen = atomic_load(&worker_at(pool, 0).generation)
    for number in range(size):
        first, end = count * number // size, count * (number + 1) // size
        # Release: whoever claims from this share sees the description above, and the caller's data.
        atomic_store_explicit(
            &worker_at(pool, number).share, first | end << INDEX_BITS | size << 2 * INDEX_BITS, memory_order_release
        )
    # As `notify` does, but with one fence for all, so that the workers' cache lines are fetched together.
    pool.loops += 1
    for number in range(1, size):
        atomic_store_explicit(&worker_at(pool, number).generation, pool.loops, memory_order_release)
    atomic_thread_fence(memory_order_seq_cst)
    for number in range(1, size):
        wake(worker_at(pool, number))
    if not work(pool, 0):
        wait_for_news(worker_at(pool, 0), seen)


@cython.final
cdef class Pool:
    """Threads for one caller at a time. The caller counts as the first of them."""

    cdef PoolState state
    cdef void* memory
    cdef int started
    cdef object __weakref__
    cdef readonly object team  # a capsule of the Team, valid while the pool lives

    def __cinit__(self):
        assert sizeof(Worker) <= WORKER_BYTES
        self.memory = calloc(MOST_THREADS + 1, WORKER_BYTES)
        if self.memory == NULL:
            raise MemoryError
        self.state.workers = <char*>self.memory + (-<uintptr_t>self.memory) % WORKER_BYTES
        self.state.team.run = run
        self.team = PyCapsule_New(&self.state.team, "fusedmlp.Team", NULL)
        self.resize(1)

    def resize(self, int size):
        """Use `size` threads from now on, starting those that are missing."""
        cdef Worker* worker
        if not 1 <= size <= MOST_THREADS:
            raise ValueError(f"a pool has 1 to {MOST_THREADS} threads, not {size}")
        while self.started < size:
            worker = worker_at(&self.state, self.started)
            worker.pool, worker.number = &self.state, self.started
            init_condition(&worker.condition)
            if self.started > 0 and not start_thread(&worker.thread, serve, worker):
                raise OSError(f"the system refused to start thread {self.started + 1} of {size}; lower n_threads")
            self.started += 1
        self.state.team.size = size

    def forget_threads(self):
        """Start afresh in the child of a fork, where the threads are gone and their locks may be held."""
        memset(self.state.workers, 0, self.started * WORKER_BYTES)
        self.started = 0
        self.resize(1)

    def __dealloc__(self):
        cdef int number
        atomic_store(&self.state.closing, 1)
        for number in range(1, self.started):
            notify(worker_at(&self.state, number))
            join_thread(&worker_at(&self.state, number).thread)
        free(self.memory)
