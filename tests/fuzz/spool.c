/* The input is a spool, and after a separator the file that PyTorch's profiler saved. Whatever it
 * holds, the trace must be JSON. */
#include "fuzz.h"
#include "profile/recording.h"

#include <cJSON.h>
#include <string.h>

static const char separator[] = "--operators--";

/* Our two levels around an event could take it past cJSON's limit. */
static bool is_too_deep(const char *text)
{
    int openings = 0;
    for (; *text; text++)
        openings += *text == '[' || *text == '{';
    return openings > CJSON_NESTING_LIMIT;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *split = memmem(data, size, separator, strlen(separator));
    struct dd_recording recording = {.gpu_cut_off = size % 2};
    char *operators = NULL;
    if (split) {
        recording.operators_size = size - (split - data);
        recording.operators = operators = calloc(recording.operators_size + 1, 1);
        REQUIRE(operators);
        memcpy(operators, split, recording.operators_size);
    }
    REQUIRE(dd_spool_parse(&recording.spool, (const char *)data, size - recording.operators_size));
    (void)dd_recording_is_usable(&recording);

    struct dd_recording_summary summary = {0};
    struct dd_error err;
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    REQUIRE(file);
    enum dd_status status = dd_recording_write(&recording, file, &summary, &err);
    REQUIRE(!fclose(file));
    cJSON *trace = cJSON_ParseWithLengthOpts(text, length + 1, NULL, true);
    REQUIRE(trace || status != DD_OK || is_too_deep(text));
    cJSON_Delete(trace);
    free(text);
    free(operators);
    free(summary.notes.list.at);
    free(recording.spool.records.at);
    return 0;
}
