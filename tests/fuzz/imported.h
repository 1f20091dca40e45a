#ifndef DD_TESTS_FUZZ_IMPORTED_H
#define DD_TESTS_FUZZ_IMPORTED_H

#include "fuzz.h"

#include "import/file.h"

/* The trace in `data`, for the caller to free, or NULL where it is refused. */
static inline struct dd_trace *import_bytes(const uint8_t *data, size_t size)
{
    /* These begin the formats that are handed to SQLite and to nsys. */
    if (size && (*data == 'S' || *data == 'N'))
        return NULL;
    struct dd_error err;
    struct dd_file file = {0};
    struct dd_trace *trace = NULL;
    if (dd_source_from_memory(data, size, "fuzz", &file.source, &err) == DD_OK &&
        dd_file_import(&file, &err) == DD_OK)
        dd_parts_merge(&file.parts, &trace, &err);
    dd_parts_clear(&file.parts);
    dd_source_close(file.source);
    return trace;
}

#endif
