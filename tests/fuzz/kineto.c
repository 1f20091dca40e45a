/* Any text, through the JSON reader. */
#include "imported.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dd_trace *trace = import_bytes(data, size);
    for (dd_name name = 0; trace && name < dd_names_count(&trace->names); name++)
        for (const char *at = dd_trace_text(trace, name); *at; at++)
            REQUIRE((unsigned char)*at >= ' ' && *at != 0x7f);
    dd_trace_free(trace);
    return 0;
}
