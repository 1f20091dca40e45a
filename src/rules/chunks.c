#include "rules/chunks.h"

#include <lua.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int write_code(lua_State *lua, const void *code, size_t size, void *out)
{
    (void)lua;
    return size && fwrite(code, 1, size, out) != size;
}

void dd_chunks_keep(struct dd_chunks *chunks, lua_State *lua, const char *path)
{
    struct dd_chunk chunk = {0};
    FILE *out = open_memstream(&chunk.code, &chunk.length);
    if (!out)
        return;
    bool written = lua_dump(lua, write_code, out, false) == 0;
    chunk.path = strdup(path);
    if (fclose(out) == 0 && written && chunk.path && dd_array_push(chunks->list, chunk))
        return;
    free(chunk.path);
    free(chunk.code);
}

const struct dd_chunk *dd_chunks_find(const struct dd_chunks *chunks, const char *path)
{
    for (int32_t i = 0; chunks && i < chunks->list.count; i++)
        if (!strcmp(chunks->list.at[i].path, path))
            return &chunks->list.at[i];
    return NULL;
}

void dd_chunks_clear(struct dd_chunks *chunks)
{
    for (int32_t i = 0; i < chunks->list.count; i++) {
        free(chunks->list.at[i].path);
        free(chunks->list.at[i].code);
    }
    free(chunks->list.at);
    *chunks = (struct dd_chunks){0};
}
