/* Interned strings: equal text has an equal, dense id, so facts about names can sit in arrays. */
#ifndef DD_BASE_NAMES_H
#define DD_BASE_NAMES_H

#include "base/array.h"

/* 0 is the empty string, in every table. */
typedef int32_t dd_name;

struct dd_name_entry {
    const char *text;
    uint32_t length, hash;
};

/* A zeroed table is ready for use. Texts never move. */
struct dd_names {
    DD_ARRAY(struct dd_name_entry) entries;
    dd_name *slots;
    uint32_t slot_mask;
    struct dd_name_block *blocks;
};

/* DD_NONE when memory runs out. `text` need not end in a NUL. */
dd_name dd_names_intern(struct dd_names *names, const char *text, size_t length);

static inline const char *dd_names_text(const struct dd_names *names, dd_name name)
{
    return name > 0 ? names->entries.at[name].text : "";
}

/* One more than the highest id. */
static inline int32_t dd_names_count(const struct dd_names *names)
{
    return DD_MAX(names->entries.count, 1);
}

void dd_names_clear(struct dd_names *names);

#endif
