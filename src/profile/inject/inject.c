/* When the library traces. A thread of its own collects and writes the records. */
#include "profile/inject/inject.h"

#include "profile/inject/activity.h"
#include "profile/inject/nvtx.h"
#include "profile/inject/output.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define NS_PER_MS INT64_C(1000000)
#define NAP_MS 10
#define COLLECT_EVERY_NAPS 20
#define DRAIN_NAPS 200

static atomic_bool has_cuda, is_held, is_attached, is_exiting, has_thread;
static _Atomic int64_t stop_ns = INT64_MAX; /* on CLOCK_MONOTONIC */
static pthread_t thread;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP_MS * NS_PER_MS}, NULL);
}

static void record_clocks(void)
{
    uint64_t cupti_ns;
    if (dd_api.cuptiGetTimestamp(&cupti_ns) != CUPTI_SUCCESS)
        return;
    int64_t values[] = {(int64_t)cupti_ns, dd_now_ns(CLOCK_REALTIME), dd_now_ns(CLOCK_MONOTONIC)};
    dd_output_add(DD_RECORD_CLOCK, values, DD_COUNT_OF(values), NULL);
}

static void *collect(void *is_tracing)
{
    bool has_devices = false, has_room = dd_output_write();
    if (!is_tracing) {
        dd_output_close(true);
        return NULL;
    }
    dd_activity_ignore_thread();
    for (int naps = 0; has_room && !is_exiting && dd_now_ns(CLOCK_MONOTONIC) < stop_ns; naps++) {
        has_devices = has_devices || dd_api_record_devices();
        if (naps == COLLECT_EVERY_NAPS) {
            naps = 0;
            record_clocks();
            dd_activity_collect(false);
            has_room = dd_output_write();
        }
        nap();
    }
    /* At the exit CUDA is being torn down, and a forced flush is all that is safe. */
    if (!is_exiting)
        dd_activity_stop();
    for (int naps = 0; naps < DRAIN_NAPS && !is_exiting && !dd_activity_collect(false); naps++)
        nap();
    dd_activity_collect(true);
    if (!is_exiting)
        dd_activity_release();
    if (!has_devices)
        dd_api_record_devices();
    dd_output_close(true);
    return NULL;
}

/* With every signal blocked: they are the script's, and a limit on file size must not kill it. */
static bool start_thread(bool is_tracing)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    has_thread = !pthread_create(&thread, NULL, collect, is_tracing ? &thread : NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_thread;
}

static void finish_at_exit(void)
{
    is_exiting = true;
    daydream_wait();
}

static bool attach(void)
{
    if (!has_cuda || is_held || atomic_exchange(&is_attached, true) || !dd_output_open())
        return false;
    bool is_tracing = dd_api_load() && dd_activity_start();
    if (is_tracing) {
        char fact[48];
        snprintf(fact, sizeof fact, "versions.cupti=%u", dd_api.version);
        dd_output_add(DD_RECORD_FACT, NULL, 0, fact);
        record_clocks();
    }
    if (start_thread(is_tracing)) {
        atexit(finish_at_exit);
        return is_tracing;
    }
    if (is_tracing)
        dd_activity_stop();
    dd_output_close(false);
    return false;
}

/* CUDA does not survive a fork, so the child of an attached process stays out. */
static void forget_in_child(void)
{
    has_thread = false;
    dd_output_forget();
    dd_nvtx_forget();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

int InitializeInjection(void)
{
    has_cuda = true;
    attach();
    return 1;
}

void daydream_hold(void)
{
    is_held = true;
}

int daydream_start(void)
{
    is_held = false;
    return attach();
}

void daydream_stop(int linger_ms)
{
    is_held = true;
    stop_ns = dd_now_ns(CLOCK_MONOTONIC) + linger_ms * NS_PER_MS;
}

void daydream_wait(void)
{
    if (atomic_exchange(&has_thread, false))
        pthread_join(thread, NULL);
}
