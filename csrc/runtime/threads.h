/* The pool's needs from the system, on POSIX and on Windows. A Bed is where one thread sleeps. */
#pragma once
#include "platform.h"

typedef void *(*ThreadBody)(void *);

#ifdef _WIN32
#include <process.h>

typedef struct { HANDLE handle; ThreadBody body; void *argument; } Thread;
typedef struct { SRWLOCK lock; CONDITION_VARIABLE wake; } Bed;

static inline unsigned __stdcall enter_thread(void *thread) {
    ((Thread *)thread)->body(((Thread *)thread)->argument);
    return 0;
}
static inline int start_thread(Thread *thread, ThreadBody body, void *argument) {
    thread->body = body, thread->argument = argument;
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, enter_thread, thread, 0, NULL);
    return thread->handle != NULL;
}
static inline void join_thread(Thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}
static inline void yield_core(void) { SwitchToThread(); }
static inline void make_bed(Bed *bed) { *bed = (Bed){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static inline void lock_bed(Bed *bed) { AcquireSRWLockExclusive(&bed->lock); }
static inline void unlock_bed(Bed *bed) { ReleaseSRWLockExclusive(&bed->lock); }
static inline void sleep_in(Bed *bed) { SleepConditionVariableSRW(&bed->wake, &bed->lock, INFINITE, 0); }
static inline void wake_sleeper(Bed *bed) { WakeConditionVariable(&bed->wake); }

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>

typedef pthread_t Thread;
typedef struct { pthread_mutex_t lock; pthread_cond_t wake; } Bed;

static inline int start_thread(Thread *thread, ThreadBody body, void *argument) {
    /* The thread inherits a mask that blocks every signal, which leaves them all to Python's threads. */
    sigset_t everything, before;
    sigfillset(&everything);
    pthread_sigmask(SIG_SETMASK, &everything, &before);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error == 0;
}
static inline void join_thread(Thread *thread) { pthread_join(*thread, NULL); }
static inline void yield_core(void) { sched_yield(); }
static inline void make_bed(Bed *bed) { pthread_mutex_init(&bed->lock, NULL), pthread_cond_init(&bed->wake, NULL); }
static inline void lock_bed(Bed *bed) { pthread_mutex_lock(&bed->lock); }
static inline void unlock_bed(Bed *bed) { pthread_mutex_unlock(&bed->lock); }
static inline void sleep_in(Bed *bed) { pthread_cond_wait(&bed->wake, &bed->lock); }
static inline void wake_sleeper(Bed *bed) { pthread_cond_signal(&bed->wake); }
#endif
