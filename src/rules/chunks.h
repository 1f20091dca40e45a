/* Lua files in compiled form, so that a rule applied a thousand times is parsed once. The code is
 * only ever what Lua made of source text in this process. */
#ifndef DD_RULES_CHUNKS_H
#define DD_RULES_CHUNKS_H

#include "base/array.h"

struct lua_State;

struct dd_chunk {
    char *path, *code;
    size_t length;
};

/* Zeroed is empty. */
struct dd_chunks {
    DD_ARRAY(struct dd_chunk) list;
};

/* Keeps the function at the top of the stack, with its line numbers, unless memory runs out. */
void dd_chunks_keep(struct dd_chunks *chunks, struct lua_State *lua, const char *path);

/* `chunks` may be NULL, as is the result when the file is not kept. */
const struct dd_chunk *dd_chunks_find(const struct dd_chunks *chunks, const char *path);
void dd_chunks_clear(struct dd_chunks *chunks);

#endif
