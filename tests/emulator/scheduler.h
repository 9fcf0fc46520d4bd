// Runs a grid on one CPU thread, with a fiber for each CUDA thread.
//
// A thread runs as far ahead of the others as CUDA allows: to its next barrier or shuffle. Blocks, warps and lanes go
// forwards or backwards at random, and shared memory starts as NaN, so a missing barrier gives wrong numbers.
#pragma once
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <tuple>

#include "runtime/platform.h"

struct Index {
    unsigned x, y, z;
};
static Index threadIdx, blockIdx;

namespace emulator {

constexpr int MOST_THREADS = 256, LANES = 32, STACK_BYTES = 1 << 16, SHARED_BYTES = 1 << 18, GUARD_BYTES = 1 << 16;

// Python's side of this is in library.py.
struct Request {
    Index grid;
    int threads, shared_bytes, flushes_subnormals;
    const char* skipped_file;  // with the line, a barrier to leave out
    int skipped_line;
    int argument_count;
    const char* const* arguments;
    const int* argument_bytes;
};

enum State { READY, AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Fiber {
    jmp_buf start, paused;
    bool has_started;
    State state;
    const char* file;
    int line;
    unsigned mask, partner;
    double offered, received;
};

static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler, on_failure;
static const Request* request;
static std::function<void()> kernel_call;
static std::minstd_rand coin;
static char failure[256];

template <typename... Values>
[[noreturn]] void fail(const char* format, Values... values) {
    snprintf(failure, sizeof failure, format, values...);
    _longjmp(on_failure, 1);
}

static void on_fault(int signal) {
    fail("%s in block %u, thread %u",
         signal == SIGSEGV || signal == SIGBUS ? "access out of bounds" : "misaligned access or undefined behaviour",
         blockIdx.x, threadIdx.x);
}

__attribute__((noinline)) static void pause(State state, const char* file, int line) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state, fiber.file = file, fiber.line = line;
    if (!_setjmp(fiber.paused)) _longjmp(scheduler, 1);
}

static void barrier(const char* file, int line) {
    if (line != request->skipped_line || strcmp(file, request->skipped_file)) pause(AT_BARRIER, file, line);
}

static double shuffle(unsigned mask, double value, unsigned distance, const char* file, int line) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.mask = mask, fiber.partner = threadIdx.x % LANES ^ distance, fiber.offered = value;
    pause(AT_SHUFFLE, file, line);
    return fiber.received;
}

// Each fiber comes here once, to mark its stack. Every block then jumps back to the mark.
static void fiber_main() {
    if (_setjmp(fibers[threadIdx.x].start)) kernel_call();
    fibers[threadIdx.x].state = FINISHED;
    _longjmp(scheduler, 1);
}

// Returns the end of some memory that an unreadable stretch follows and precedes.
static char* guarded_end(size_t bytes) {
    char* memory = (char*)mmap(nullptr, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memory + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE);
    return memory + GUARD_BYTES + bytes;
}

static char* const shared_end = [] {
    for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = guarded_end(STACK_BYTES) - STACK_BYTES;
        context.uc_stack.ss_size = STACK_BYTES - threadIdx.x * 64;  // or all the stacks would share a few cache sets
        makecontext(&context, fiber_main, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
    return guarded_end(SHARED_BYTES);
}();

__attribute__((noinline)) static void resume(unsigned thread) {
    Fiber& fiber = fibers[threadIdx.x = thread];
    const bool has_started = fiber.has_started;
    fiber.has_started = true;
    if (!_setjmp(scheduler)) _longjmp(has_started ? fiber.paused : fiber.start, 1);
}

static bool same_place(const Fiber& a, const Fiber& b) {
    return a.state == b.state && (a.state == FINISHED || (a.line == b.line && a.file == b.file));
}

// Completes each shuffle that all the lanes in its mask have reached, and returns whether there was any.
static bool exchange(Fiber* warp) {
    const Fiber* stuck = nullptr;
    unsigned seen = 0, completed = 0;
    for (int lane = 0; lane < LANES; lane++) {
        const Fiber& first = warp[lane];
        if (first.state != AT_SHUFFLE || seen >> lane & 1) continue;
        unsigned arrived = 0;
        for (int other = lane; other < LANES; other++)
            arrived |= unsigned(same_place(first, warp[other]) && warp[other].mask == first.mask) << other;
        seen |= arrived;
        if (arrived == first.mask) completed |= arrived; else stuck = &first;
    }
    if (stuck && !completed) fail("the lanes do not all reach the shuffle at %s:%d", stuck->file, stuck->line);
    for (int lane = 0; lane < LANES; lane++) {
        Fiber& fiber = warp[lane];
        if (!(completed >> lane & 1)) continue;
        if (fiber.partner >= LANES || !(fiber.mask >> fiber.partner & 1))
            fail("the shuffle at %s:%d reads a lane outside its mask", fiber.file, fiber.line);
        fiber.received = warp[fiber.partner].offered, fiber.state = READY;
    }
    return completed;
}

static void run_block() {
    const int threads = request->threads;
    memset(shared_end - request->shared_bytes, 0xFF, request->shared_bytes);
    for (int i = 0; i < threads; i++) fibers[i].has_started = false;
    do {
        const bool backwards = coin() & 1024;
        for (int i = 0; i < threads; i++) fibers[i].state = READY;
        for (int done = 0; done < threads; done += LANES) {
            const int first = backwards ? threads - LANES - done : done;
            do {
                for (int i = 0; i < LANES; i++) {
                    const int thread = first + (backwards ? LANES - 1 - i : i);
                    if (fibers[thread].state == READY) resume(thread);
                }
            } while (exchange(fibers + first));
        }
        for (int i = 1; i < threads; i++)
            if (!same_place(fibers[0], fibers[i])) {
                const Fiber& waiter = fibers[fibers[0].state == AT_BARRIER ? 0 : i];
                fail("the threads do not all reach the barrier at %s:%d", waiter.file, waiter.line);
            }
    } while (fibers[0].state != FINISHED);
}

static void run_grid() {
    const Index grid = request->grid;
    const size_t blocks = size_t(grid.x) * grid.y * grid.z;
    const bool backwards = coin() & 1024;
    if (request->threads > MOST_THREADS || request->threads % LANES) fail("%d threads in a block", request->threads);
    for (size_t done = 0; done < blocks; done++) {
        const size_t n = backwards ? blocks - 1 - done : done;
        blockIdx = {unsigned(n % grid.x), unsigned(n / grid.x % grid.y), unsigned(n / grid.x / grid.y)};
        run_block();
    }
}

template <typename Parameter>
void unpack(Parameter& parameter, int index) {
    const int bytes = request->argument_bytes[index];
    if (bytes != sizeof(Parameter))
        fail("argument %d has %d bytes, but the kernel takes %zu", index, bytes, sizeof(Parameter));
    memcpy(&parameter, request->arguments[index], sizeof(Parameter));
}

// Returns what went wrong, or null.
template <typename Shared, typename... Parameters>
const char* launch(void (*kernel)(Parameters...), Shared*& shared_memory, const Request* asked) {
    const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
    struct sigaction ours = {}, theirs[4];
    ours.sa_handler = on_fault, ours.sa_flags = SA_NODEFER;
    for (int i = 0; i < 4; i++) sigaction(faults[i], &ours, &theirs[i]);
    const uint64_t float_mode = get_float_mode();
    request = asked, failure[0] = 0;

    if (!_setjmp(on_failure)) {
        static std::tuple<Parameters...> arguments;
        if (request->argument_count != sizeof...(Parameters))
            fail("%d arguments, but the kernel takes %zu", request->argument_count, sizeof...(Parameters));
        std::apply([index = 0](auto&... each) mutable { (unpack(each, index++), ...); }, arguments);
        kernel_call = [kernel] { std::apply(kernel, arguments); };
        shared_memory = reinterpret_cast<Shared*>(shared_end - request->shared_bytes);
        if (request->flushes_subnormals) set_float_mode(FLUSHING_FLOAT_MODE);
        run_grid();
    }
    set_float_mode(float_mode);
    for (int i = 0; i < 4; i++) sigaction(faults[i], &theirs[i], nullptr);
    return failure[0] ? failure : nullptr;
}

}  // namespace emulator

#define EMULATE(kernel)                                                           \
    extern "C" const char* emulate_##kernel(const emulator::Request* request) { \
        return emulator::launch(kernel, emulated_shared, request);                \
    }
