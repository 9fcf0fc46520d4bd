/* The pool's needs from the system, on POSIX and on Windows. A Condition is a condition variable and its mutex. */
#pragma once
#include "platform.h"

typedef void *(*ThreadBody)(void *);

#ifdef _WIN32
#include <process.h>

typedef struct { HANDLE handle; ThreadBody body; void *argument; } Thread;
typedef struct { SRWLOCK lock; CONDITION_VARIABLE wake; } Condition;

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
static inline void init_condition(Condition *c) { *c = (Condition){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static inline void lock_condition(Condition *c) { AcquireSRWLockExclusive(&c->lock); }
static inline void unlock_condition(Condition *c) { ReleaseSRWLockExclusive(&c->lock); }
static inline void wait_on(Condition *c) { SleepConditionVariableSRW(&c->wake, &c->lock, INFINITE, 0); }
static inline void signal_condition(Condition *c) { WakeConditionVariable(&c->wake); }

#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>

typedef pthread_t Thread;
typedef struct { pthread_mutex_t lock; pthread_cond_t wake; } Condition;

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
static inline void init_condition(Condition *c) {
    pthread_mutex_init(&c->lock, NULL);
    pthread_cond_init(&c->wake, NULL);
}
static inline void lock_condition(Condition *c) { pthread_mutex_lock(&c->lock); }
static inline void unlock_condition(Condition *c) { pthread_mutex_unlock(&c->lock); }
static inline void wait_on(Condition *c) { pthread_cond_wait(&c->wake, &c->lock); }
static inline void signal_condition(Condition *c) { pthread_cond_signal(&c->wake); }
#endif
