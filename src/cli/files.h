/* The files that the analysing commands write besides their answer. */
#ifndef DD_CLI_FILES_H
#define DD_CLI_FILES_H

#include "answer/answer.h"
#include "cli/options.h"

/* Refuses a file that would replace the trace at `path`, that of --against, or another file. */
enum dd_status dd_files_check(const struct dd_options *options, const char *path,
                              struct dd_error *err);

/* Writes those of --html and --timeline. */
enum dd_status dd_files_write(const struct dd_options *options, const struct dd_answer *answer,
                              struct dd_error *err);

#endif
