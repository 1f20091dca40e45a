#include "profile/spool.h"

#include <string.h>

bool dd_spool_parse(struct dd_spool *spool, const char *bytes, size_t size)
{
    struct dd_record record;
    while (size >= sizeof record.header) {
        memcpy(&record.header, bytes, sizeof record.header);
        record.body = bytes + sizeof record.header;
        uint64_t length = sizeof record.header + record.header.value_count * UINT64_C(8) +
                          record.header.text_length;
        /* After a power cut a file may end in zeros. */
        if (length > size || !record.header.kind || record.header.text_length > INT32_MAX)
            break;
        if (!dd_array_push(spool->records, record))
            return false;
        bytes += length;
        size -= length;
    }
    return true;
}

const struct dd_record *dd_spool_next(const struct dd_spool *spool, enum dd_record_kind kind,
                                      const struct dd_record *previous)
{
    for (int32_t i = previous ? previous - spool->records.at + 1 : 0; i < spool->records.count; i++)
        if (spool->records.at[i].header.kind == kind)
            return &spool->records.at[i];
    return NULL;
}

int64_t dd_record_value(const struct dd_record *record, int64_t index)
{
    int64_t value = 0;
    if (record && index < record->header.value_count)
        memcpy(&value, record->body + index * sizeof value, sizeof value);
    return value;
}

int64_t dd_record_time(const struct dd_record *record, int64_t index)
{
    int64_t time_ns = dd_record_value(record, index);
    return DD_MAX(DD_MIN(time_ns, INT64_MAX / 3), 0);
}

const char *dd_record_text(const struct dd_record *record)
{
    return record->body + record->header.value_count * sizeof(int64_t);
}

bool dd_record_text_has(const struct dd_record *record, const char *part)
{
    return memmem(dd_record_text(record), record->header.text_length, part, strlen(part)) != NULL;
}
