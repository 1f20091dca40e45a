/* The variables through which the hooks and the injected library get into a job, and learn what
 * to record. */
#ifndef DD_PROFILE_ENVIRONMENT_H
#define DD_PROFILE_ENVIRONMENT_H

#include "profile/job.h"

/* Sets them in this process, for the command to inherit. Says so if the GPU cannot be traced. */
enum dd_status dd_environment_set(const struct dd_job *job, const char *spool,
                                  struct dd_error *err);

#endif
