#include "cli/files.h"

#include "report/html.h"
#include "report/output.h"
#include "report/timeline_file.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return other && stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

enum dd_status dd_files_check(const struct dd_options *options, const char *path,
                              struct dd_error *err)
{
    const struct {
        const char *option, *path;
    } files[] = {
        {"--graph", options->graph}, {"--html", options->html}, {"--timeline", options->timeline}};
    for (size_t i = 0; i < DD_COUNT_OF(files); i++) {
        const char *file = files[i].path;
        if (file && (is_same_file(file, path) || is_same_file(file, options->against)))
            return dd_fail(err, DD_BAD_INPUT, "%s would overwrite the trace %s", files[i].option,
                           file);
        for (size_t j = 0; file && j < i; j++)
            if (files[j].path && !strcmp(file, files[j].path))
                return dd_fail(err, DD_BAD_INPUT, "%s and %s both name %s; give each its own file",
                               files[j].option, files[i].option, file);
    }
    if (!options->timeline)
        return DD_OK;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", options->timeline);
    const char *folder = dirname(copy);
    if (is_same_file(folder, path) || is_same_file(folder, options->against))
        return dd_fail(
            err, DD_BAD_INPUT,
            "--timeline %s would be taken for one of the ranks in %s; write it elsewhere",
            options->timeline, folder);
    return DD_OK;
}

enum dd_status dd_files_write(const struct dd_options *options, const struct dd_answer *answer,
                              struct dd_error *err)
{
    struct dd_output output;
    if (options->html) {
        DD_TRY(dd_output_open(&output, options->html, err));
        DD_TRY(dd_output_close(&output, dd_html_answer(output.file, answer, err), err));
    }
    if (!options->timeline)
        return DD_OK;
    const struct dd_schedule *schedule =
        answer->forecast.graph ? &answer->forecast.schedule : &answer->study.baseline;
    DD_TRY(dd_output_open(&output, options->timeline, err));
    return dd_output_close(
        &output, dd_timeline_write(output.file, dd_answer_graph(answer), schedule, err), err);
}
