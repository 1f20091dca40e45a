/* The output folder: rank-N.json.gz for each rank, and a hidden spool for each running job. */
#ifndef DD_PROFILE_FOLDER_H
#define DD_PROFILE_FOLDER_H

#include "profile/job.h"
#include "profile/recording.h"

#include <limits.h>
#include <time.h>

#define DD_SPOOL_PREFIX ".spool-"

struct dd_folder {
    const char *path;
    char spool[PATH_MAX]; /* absolute */
    /* Traces no newer than this are replaced; zero for none. On the file system's clock. */
    struct timespec replace_until;
};

/* Makes the folder and a spool in it, unless that would endanger an earlier recording. */
enum dd_status dd_folder_prepare(const struct dd_job *job, struct dd_folder *folder,
                                 struct dd_error *err);

/* Writes a trace into `directory`, whole or not at all, and gives its `path`. It never replaces a
 * file: a second process of the same rank goes into a folder of its own. */
enum dd_status dd_folder_write(const char *directory, const struct dd_recording *recording,
                               struct dd_recording_summary *summary, char path[PATH_MAX],
                               struct dd_error *err);

/* Deletes the traces that the job was told to replace. */
void dd_folder_clear(const struct dd_folder *folder);

/* False if the path is too long. */
bool dd_path_format(char path[PATH_MAX], const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
