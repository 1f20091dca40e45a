/* Besides the command there are two processes. The watcher has a session of its own, so that it
 * writes the traces even if the whole job is killed. The witness shares our process group, so a
 * signal that it has had has reached the command too, and must not be passed on a second time. */
#include "profile/job.h"

#include "profile/environment.h"
#include "profile/watcher.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define WATCHER_SAW_STOP 10

struct helper {
    pid_t pid;
    int socket; /* closing it tells the helper that the command has ended */
};

/* Returns in both processes; in the helper, `pid` is 0. It is -1 on failure. */
static struct helper fork_helper(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return (struct helper){-1, -1};
    pid_t pid = fork();
    close(ends[pid != 0]);
    if (!pid) {
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
    }
    return (struct helper){pid, ends[pid == 0]};
}

/* Gives its status. */
static int end_helper(struct helper helper)
{
    int status = 0;
    if (helper.socket >= 0)
        close(helper.socket);
    if (helper.pid > 0)
        waitpid(helper.pid, &status, 0);
    return status;
}

static struct helper start_watcher(const struct dd_job *job, const struct dd_folder *folder)
{
    struct helper watcher = fork_helper();
    if (watcher.pid)
        return watcher;
    setsid();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    _exit(dd_watch(job, folder, watcher.socket).stopped ? WATCHER_SAW_STOP : 0);
}

/* It inherits our blocked signals, and answers each number with whether it has had that one. */
static struct helper start_witness(void)
{
    struct helper witness = fork_helper();
    if (witness.pid)
        return witness;
    for (char number; read(witness.socket, &number, 1) == 1;) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, number);
        char had = (char)(sigtimedwait(&one, NULL, &(struct timespec){.tv_nsec = 50000000}) > 0);
        send(witness.socket, &had, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

static bool witness_had(struct helper witness, char number)
{
    char had = 0;
    return send(witness.socket, &number, 1, MSG_NOSIGNAL) == 1 &&
           read(witness.socket, &had, 1) == 1 && had;
}

/* Not posix_spawn, which would not run a script that lacks its #! line. */
static enum dd_status start_command(char **command, const sigset_t *mask, pid_t *pid,
                                    struct dd_error *err)
{
    int problem = 0, ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return dd_fail(err, DD_BAD_INPUT, "cannot start %s: %s", command[0], strerror(errno));
    *pid = fork();
    if (!*pid) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(command[0], command);
        problem = errno;
        _exit(write(ends[1], &problem, sizeof problem) < 0 ? 126 : 127);
    }
    problem = *pid < 0 ? errno : 0;
    close(ends[1]);
    if (read(ends[0], &problem, sizeof problem) > 0)
        waitpid(*pid, NULL, 0);
    close(ends[0]);
    if (!problem)
        return DD_OK;
    return dd_fail(err, DD_BAD_INPUT,
                   "cannot run '%s': %s; give the command as you would type it, as in "
                   "daydream-profile -- python train.py",
                   command[0], strerror(problem));
}

static int wait_for_command(pid_t pid, const sigset_t *signals)
{
    struct helper witness = start_witness();
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(signals, NULL);
        if (number > 0 && number != SIGCHLD && !witness_had(witness, (char)number))
            kill(pid, number);
    }
    end_helper(witness);
    return status;
}

static enum dd_status run_watched(const struct dd_job *job, const struct dd_folder *folder,
                                  int *wait_status, struct dd_error *err)
{
    static const int awaited[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t signals, before;
    sigemptyset(&signals);
    for (size_t i = 0; i < DD_COUNT_OF(awaited); i++)
        sigaddset(&signals, awaited[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);

    pid_t pid;
    enum dd_status status = start_command(job->command, &before, &pid, err);
    struct helper watcher = {-1, -1};
    if (status == DD_OK) {
        watcher = start_watcher(job, folder);
        *wait_status = wait_for_command(pid, &signals);
    }
    /* What arrived as the command ended was meant for it. From here on a signal ends the wait. */
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &before, NULL);
    int verdict = end_helper(watcher);
    if (WIFEXITED(verdict) && WEXITSTATUS(verdict) == WATCHER_SAW_STOP)
        *wait_status = 0;
    else if (status == DD_OK && (verdict || watcher.pid < 0))
        job->say("the traces were not written: run daydream-profile --recover -o %s", job->folder);
    return status;
}

enum dd_status dd_job_run(const struct dd_job *job, int *wait_status, struct dd_error *err)
{
    struct dd_folder folder;
    DD_TRY(dd_folder_prepare(job, &folder, err));
    enum dd_status status = dd_environment_set(job, folder.spool, err);
    if (status == DD_OK)
        status = run_watched(job, &folder, wait_status, err);
    if (status != DD_OK)
        rmdir(folder.spool);
    return status;
}

enum dd_status dd_job_recover(const struct dd_job *job, struct dd_error *err)
{
    struct dd_folder folder = {.path = job->folder};
    int traces = 0;
    DIR *directory = opendir(job->folder);
    if (!directory)
        return dd_fail(err, DD_BAD_INPUT, "%s: %s; name the job's folder with -o", job->folder,
                       strerror(errno));
    for (struct dirent *entry; (entry = readdir(directory));)
        if (!strncmp(entry->d_name, DD_SPOOL_PREFIX, strlen(DD_SPOOL_PREFIX)) &&
            dd_path_format(folder.spool, "%s/%s", job->folder, entry->d_name))
            traces += dd_watch(job, &folder, -1).traces;
    closedir(directory);
    if (!traces)
        return dd_fail(err, DD_BAD_INPUT, "no trace was recovered in %s: record again",
                       job->folder);
    return DD_OK;
}
