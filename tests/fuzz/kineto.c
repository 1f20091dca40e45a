/* Any text, through the JSON reader. */
#include "fuzz.h"

#include "import/file.h"

static void require_printable_names(const struct dd_trace *trace)
{
    for (dd_name name = 0; name < dd_names_count(&trace->names); name++)
        for (const char *at = dd_trace_text(trace, name); *at; at++)
            REQUIRE((unsigned char)*at >= ' ' && *at != 0x7f);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* These begin the formats that are handed to SQLite and to nsys. */
    if (size && (*data == 'S' || *data == 'N'))
        return 0;
    struct dd_error err;
    struct dd_file file = {0};
    struct dd_trace *trace = NULL;
    if (dd_source_from_memory(data, size, "fuzz", &file.source, &err) == DD_OK &&
        dd_file_import(&file, &err) == DD_OK && dd_parts_merge(&file.parts, &trace, &err) == DD_OK)
        require_printable_names(trace);
    dd_trace_free(trace);
    dd_parts_clear(&file.parts);
    dd_source_close(file.source);
    return 0;
}
