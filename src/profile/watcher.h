/* Watches a spool, writes each process's trace as soon as it has finished, and tells the user. */
#ifndef DD_PROFILE_WATCHER_H
#define DD_PROFILE_WATCHER_H

#include "profile/folder.h"

struct dd_watch_result {
    int traces;
    bool stopped; /* the hooks ended the script */
};

/* Runs until the pipe `running` has been closed (-1 for a job that is over) and no process is
 * writing. Then removes the spool, unless a trace could not be written. */
struct dd_watch_result dd_watch(const struct dd_job *job, const struct dd_folder *folder,
                                int running);

#endif
