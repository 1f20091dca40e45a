/* What the analysing commands share: help, loading traces, printing, and the exit status. */
#ifndef DD_CLI_COMMAND_H
#define DD_CLI_COMMAND_H

#include "answer/answer.h"
#include "cli/options.h"

struct dd_command {
    const char *name, *summary;
    enum dd_command_bit bit;
    const char *const *usages;   /* what follows the name; each list ends in NULL */
    const char *const *examples; /* likewise */
    enum dd_status (*run)(const struct dd_options *options, struct dd_error *err);
};

/* Returns the exit status. */
int dd_command_main(const struct dd_command *command, int argc, char **argv);

/* A line of progress on standard error, once the work has taken a second. */
struct dd_meter {
    struct dd_progress progress;
    const char *label;
    double next_s;
    bool drawn;
};

/* NULL unless standard error is a terminal. */
const struct dd_progress *dd_meter_start(struct dd_meter *meter, const char *label);
void dd_meter_erase(const struct dd_meter *meter);

/* As dd_study_load, with progress on a terminal once it has taken a second. */
enum dd_status dd_command_load_study(struct dd_study *study, const char *path,
                                     const struct dd_step_options *steps, struct dd_error *err);

/* Checks the shared options, then loads the trace at `path` and the one of --against. */
enum dd_status dd_command_load(const struct dd_options *options, const char *path,
                               struct dd_answer *answer, struct dd_error *err);

/* To standard output, in the form that the options ask for, and to the files that they name. */
enum dd_status dd_command_print(const struct dd_options *options, const struct dd_answer *answer,
                                struct dd_error *err);

#endif
