#include "profile/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define TRACE_PATTERN "rank-[0-9]*.json.gz"

bool dd_path_format(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length >= 0 && length < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

static bool make_directories(const char *path)
{
    char partial[PATH_MAX];
    if (!dd_path_format(partial, "%s/", path))
        return false;
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(partial, 0777) && errno != EEXIST && access(partial, F_OK))
            return false;
    }
    return true;
}

/* Whether this job may write the trace `name`. Nodes that share a folder start before any has
 * written, unless each is told its ranks. */
static bool may_write(const struct dd_job *job, const char *name)
{
    const char *ranks = job->ranks ? job->ranks : getenv("RANK");
    long rank = strtol(name + strlen("rank-"), NULL, 10);
    if (!ranks || !*ranks)
        return true;
    for (const char *at = ranks; at; at = strchr(at + 1, ','))
        if (strtol(at + (*at == ','), NULL, 10) == rank)
            return true;
    return false;
}

static enum dd_status check_unused(const struct dd_job *job, struct dd_error *err)
{
    enum dd_status status = DD_OK;
    DIR *directory = opendir(job->folder);
    for (struct dirent *entry; directory && status == DD_OK && (entry = readdir(directory));)
        if (!fnmatch(TRACE_PATTERN, entry->d_name, 0) && may_write(job, entry->d_name))
            status = dd_fail(err, DD_BAD_INPUT,
                             "%s already holds a recording (%s): choose another folder with -o, or "
                             "replace it with --force",
                             job->folder, entry->d_name);
    if (directory)
        closedir(directory);
    return status;
}

enum dd_status dd_folder_prepare(const struct dd_job *job, struct dd_folder *folder,
                                 struct dd_error *err)
{
    char absolute[PATH_MAX];
    struct stat made;
    if (!job->force)
        DD_TRY(check_unused(job, err));
    *folder = (struct dd_folder){.path = job->folder};
    if (!make_directories(job->folder) || !realpath(job->folder, absolute) ||
        !dd_path_format(folder->spool, "%s/" DD_SPOOL_PREFIX "XXXXXX", absolute) ||
        !mkdtemp(folder->spool) || stat(folder->spool, &made))
        return dd_fail(err, DD_BAD_INPUT, "cannot write in %s: %s; choose another folder with -o",
                       job->folder, strerror(errno));
    if (job->force)
        folder->replace_until = made.st_mtim;
    return DD_OK;
}

void dd_folder_clear(const struct dd_folder *folder)
{
    const struct timespec *until = &folder->replace_until;
    DIR *directory = until->tv_sec ? opendir(folder->path) : NULL;
    if (!directory)
        return;
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct stat file;
        if (fnmatch(TRACE_PATTERN, entry->d_name, 0) ||
            fstatat(dirfd(directory), entry->d_name, &file, 0))
            continue;
        if (file.st_mtim.tv_sec == until->tv_sec ? file.st_mtim.tv_nsec <= until->tv_nsec
                                                 : file.st_mtim.tv_sec < until->tv_sec)
            unlinkat(dirfd(directory), entry->d_name, 0);
    }
    closedir(directory);
}

static ssize_t write_gzip(void *gzip, const char *bytes, size_t size)
{
    return (ssize_t)gzfwrite(bytes, 1, size, gzip);
}

static int close_gzip(void *gzip)
{
    return gzclose(gzip) == Z_OK ? 0 : EOF;
}

static enum dd_status write_file(const char *path, const struct dd_recording *recording,
                                 struct dd_recording_summary *summary, struct dd_error *err)
{
    gzFile gzip = gzopen(path, "wb4");
    cookie_io_functions_t functions = {.write = write_gzip, .close = close_gzip};
    FILE *file = gzip ? fopencookie(gzip, "w", functions) : NULL;
    if (!file) {
        dd_error_set(err, DD_BAD_INPUT, "%s", strerror(errno));
        gzclose(gzip);
        return DD_BAD_INPUT;
    }
    enum dd_status status = dd_recording_write(recording, file, summary, err);
    bool failed = ferror(file);
    if ((fclose(file) || failed) && status == DD_OK)
        return dd_fail(err, DD_BAD_INPUT, "%s", strerror(errno));
    return status;
}

/* Making the empty file first claims the name on any file system. */
static bool move_to_new_name(const char *from, const char *to)
{
    int claim = open(to, O_WRONLY | O_CREAT | O_EXCL, 0666);
    return claim >= 0 && !close(claim) && !rename(from, to);
}

enum dd_status dd_folder_write(const char *directory, const struct dd_recording *recording,
                               struct dd_recording_summary *summary, char path[PATH_MAX],
                               struct dd_error *err)
{
    const struct dd_record *process = dd_spool_next(&recording->spool, DD_RECORD_PROCESS, NULL);
    int64_t rank = dd_record_value(process, DD_PROCESS_RANK);
    int64_t pid = dd_record_value(process, DD_PROCESS_PID);
    const char *slash = *directory && directory[strlen(directory) - 1] == '/' ? "" : "/";
    char partial[PATH_MAX], other[PATH_MAX];
    if (!dd_path_format(partial, "%s/.partial-%" PRId64 "-%" PRId64, directory, rank, pid) ||
        !dd_path_format(other, "%s%sprocess-%" PRId64, directory, slash, pid) ||
        !dd_path_format(path, "%s%srank-%" PRId64 ".json.gz", directory, slash, rank))
        return dd_fail(err, DD_BAD_INPUT, "%s", strerror(errno));

    enum dd_status status = write_file(partial, recording, summary, err);
    if (status == DD_OK && !move_to_new_name(partial, path) &&
        !(errno == EEXIST && make_directories(other) &&
          dd_path_format(path, "%s/rank-%" PRId64 ".json.gz", other, rank) &&
          move_to_new_name(partial, path)))
        status = dd_fail(err, DD_BAD_INPUT, "%s", strerror(errno));
    if (status != DD_OK)
        unlink(partial);
    return status;
}
