#include "profile/watcher.h"

#include "base/units.h"
#include "profile/process.h"

#include <dirent.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POLL_MS 100

struct watcher {
    const struct dd_job *job;
    const struct dd_folder *folder;
    bool is_running;
    bool said_warming, said_recording, said_why_not;
    DD_ARRAY(long) kept; /* processes whose files stay, because their traces were not written */
    struct dd_notes said;
    int traces, stepped_traces;
    char stray_trace[PATH_MAX]; /* one that had to go outside the folder */
};

static void say_notes(struct watcher *watcher, const struct dd_notes *notes)
{
    int32_t said = watcher->said.list.count;
    dd_notes_append(&watcher->said, notes);
    for (; said < watcher->said.list.count; said++)
        watcher->job->say("%s", watcher->said.list.at[said].message);
}

static void say_progress(struct watcher *watcher, struct dd_process *process)
{
    const struct dd_job *job = watcher->job;
    struct dd_error ignored;
    if (watcher->said_recording)
        return;
    if (dd_process_load(process, DD_FILE_HOST, &ignored) == DD_OK) {
        if (dd_spool_next(&process->recording.spool, DD_RECORD_WINDOW, NULL)) {
            job->say("recording steps %d to %d", job->skip, job->skip + job->record - 1);
            watcher->said_recording = true;
        } else if (!watcher->said_warming && dd_recording_steps_seen(&process->recording)) {
            job->say("training has begun; skipping %d steps", job->skip);
            watcher->said_warming = true;
        }
    }
    dd_process_unload(process);
}

static void say_written(struct watcher *watcher, const char *path,
                        const struct dd_recording_summary *summary)
{
    char steps[128] = "", unrecorded[64] = "";
    if (summary->unprofiled_step_ns)
        snprintf(unrecorded, sizeof unrecorded, " (%s unrecorded)",
                 dd_quantity_format(DD_QUANTITY_TIME, summary->unprofiled_step_ns).text);
    if (summary->steps)
        snprintf(steps, sizeof steps, "%d step%s of %s%s%s, ", summary->steps,
                 summary->steps == 1 ? "" : "s",
                 dd_quantity_format(DD_QUANTITY_TIME, summary->step_ns).text,
                 summary->gpu_operations ? " on the host" : "", unrecorded);
    watcher->job->say("wrote %s: %s%" PRId64 " operators, %" PRId64 " GPU operations", path, steps,
                      summary->operators, summary->gpu_operations);
    say_notes(watcher, &summary->notes);
    if (summary->steps && summary->steps < watcher->job->record)
        watcher->job->say("the recording ended after %d of its %d steps", summary->steps,
                          watcher->job->record);
    watcher->traces++;
    watcher->stepped_traces += summary->steps > 0;
}

static void say_unusable(struct watcher *watcher, const struct dd_recording *recording)
{
    const struct dd_job *job = watcher->job;
    struct dd_notes notes = {0};
    int64_t steps = dd_recording_steps_seen(recording);
    dd_recording_add_notes(recording, &notes);
    if (!notes.list.count && steps)
        dd_notes_add(&notes, "too_short",
                     "recording ended after %" PRId64 " step%s, before the first of its window was "
                     "whole: train for %d steps or more, or lower --skip (now %d)",
                     steps, steps == 1 ? "" : "s", job->skip + job->record, job->skip);
    watcher->said_why_not |= notes.list.count > 0;
    say_notes(watcher, &notes);
    free(notes.list.at);
}

static bool write_into(const char *directory, const struct dd_process *process,
                       struct dd_recording_summary *summary, char path[PATH_MAX],
                       struct dd_error *err)
{
    free(summary->notes.list.at);
    *summary = (struct dd_recording_summary){0};
    return dd_folder_write(directory, &process->recording, summary, path, err) == DD_OK;
}

/* For a full disk. Once the trace is safe among the temporary files the spool can go, which
 * usually makes room for it where it belongs. */
static bool write_by_detour(struct watcher *watcher, const struct dd_process *process,
                            struct dd_recording_summary *summary, char path[PATH_MAX],
                            const char *reason)
{
    const char *temporary = getenv("TMPDIR");
    char directory[PATH_MAX], refuge[PATH_MAX];
    struct dd_error ignored;
    if (!dd_path_format(directory, "%s/daydream-XXXXXX", temporary ? temporary : "/tmp") ||
        !mkdtemp(directory))
        return false;
    bool is_safe = write_into(directory, process, summary, refuge, &ignored);
    if (is_safe) {
        dd_process_delete_files(process);
        if (write_into(watcher->folder->path, process, summary, path, &ignored)) {
            unlink(refuge);
        } else {
            watcher->job->say("cannot write in %s: %s", watcher->folder->path, reason);
            memcpy(path, refuge, PATH_MAX);
            memcpy(watcher->stray_trace, refuge, PATH_MAX);
        }
    }
    rmdir(directory);
    return is_safe;
}

static bool write_trace(struct watcher *watcher, const struct dd_process *process,
                        struct dd_error *err)
{
    struct dd_recording_summary summary = {0};
    char path[PATH_MAX];
    dd_folder_clear(watcher->folder);
    bool written = write_into(watcher->folder->path, process, &summary, path, err) ||
                   write_by_detour(watcher, process, &summary, path, err->message);
    if (written)
        say_written(watcher, path, &summary);
    free(summary.notes.list.at);
    return written;
}

static void finish_process(struct watcher *watcher, struct dd_process *process)
{
    struct dd_error err;
    bool done = dd_process_load(process, DD_FILE_OPERATORS, &err) == DD_OK;
    const struct dd_recording *recording = &process->recording;
    /* Beside processes that train, one without steps is a helper, such as a probe for GPUs. */
    bool is_helper = watcher->stepped_traces && !dd_recording_steps_seen(recording);
    if (done && !is_helper && dd_recording_is_usable(recording))
        done = write_trace(watcher, process, &err);
    else if (done && !is_helper)
        say_unusable(watcher, recording);
    if (done) {
        dd_process_delete_files(process);
    } else {
        watcher->job->say("cannot write a trace in %s: %s. What was recorded is kept: make room, "
                          "then run daydream-profile --recover -o %s",
                          watcher->folder->path, err.message, watcher->folder->path);
        watcher->said_why_not = true;
        (void)dd_array_push(watcher->kept, process->pid);
    }
    dd_process_unload(process);
}

static bool is_kept(const struct watcher *watcher, long pid)
{
    for (int32_t i = 0; i < watcher->kept.count; i++)
        if (watcher->kept.at[i] == pid)
            return true;
    return false;
}

/* Deals with the processes that have the hooks' file, or else with those that have only the
 * library's. Gives the number that are still writing. */
static int visit_processes(struct watcher *watcher, bool with_hooks)
{
    int writing = 0;
    DIR *directory = opendir(watcher->folder->spool);
    for (struct dirent *entry; directory && (entry = readdir(directory));) {
        char *suffix;
        struct dd_process process = {.spool = watcher->folder->spool,
                                     .pid = strtol(entry->d_name, &suffix, 10)};
        if (strcmp(suffix, with_hooks ? ".host" : ".gpu") || is_kept(watcher, process.pid) ||
            dd_process_has(&process, DD_FILE_HOST) != with_hooks)
            continue;
        if (dd_process_is_writing(&process, watcher->is_running)) {
            say_progress(watcher, &process);
            writing++;
        } else {
            finish_process(watcher, &process);
        }
    }
    if (directory)
        closedir(directory);
    return writing;
}

static void say_summary(const struct watcher *watcher)
{
    const struct dd_job *job = watcher->job;
    const char *trace = *watcher->stray_trace ? watcher->stray_trace : job->folder;
    if (watcher->traces) {
        const char *quote = strpbrk(trace, " \t\"$&()*;<>?[\\`|") ? "'" : "";
        job->say("next, try: daydream-whatif %s%s%s", quote, trace, quote);
    } else if (watcher->said_why_not) {
        job->say("no trace was written");
    } else {
        job->say("no trace was written: no process%s took a PyTorch optimizer step or used CUDA "
                 "without PyTorch. To record a script that has no optimizer, pass --skip 0. "
                 "Python's -I, -E and -S keep the hooks out, and so does a wrapper that replaces "
                 "PYTHONPATH: have it add to the value instead",
                 job->ranks ? " of the chosen --ranks" : "");
    }
}

struct dd_watch_result dd_watch(const struct dd_job *job, const struct dd_folder *folder,
                                int running)
{
    struct watcher watcher = {.job = job, .folder = folder, .is_running = running >= 0};
    struct pollfd pipe = {.fd = running, .events = POLLIN};
    while (visit_processes(&watcher, true) || watcher.is_running ||
           visit_processes(&watcher, false)) {
        if (poll(&pipe, 1, POLL_MS) > 0) {
            watcher.is_running = false;
            pipe.fd = -1;
        }
    }
    say_summary(&watcher);

    char marker[PATH_MAX];
    bool stopped = dd_path_format(marker, "%s/stopped", folder->spool) && !unlink(marker);
    rmdir(folder->spool);
    free(watcher.kept.at);
    free(watcher.said.list.at);
    return (struct dd_watch_result){watcher.traces, stopped};
}
