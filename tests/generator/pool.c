#include "pool.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct block {
    struct block *older;
    max_align_t data[];
};

void *pool_take(struct pool *pool, size_t bytes)
{
    struct block *block = calloc(1, sizeof *block + bytes);
    if (!block)
        errx(1, "out of memory");
    block->older = pool->newest;
    pool->newest = block;
    return block->data;
}

void *pool_grow(struct pool *pool, void *items, size_t count, size_t item_bytes)
{
    if (count & (count - 1)) /* capacities are powers of two */
        return items;
    void *larger = pool_take(pool, (count ? 2 * count : 1) * item_bytes);
    return count ? memcpy(larger, items, count * item_bytes) : larger;
}

char *pool_format(struct pool *pool, const char *format, ...)
{
    va_list arguments;
    char *text;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        errx(1, "out of memory");
    char *kept = memcpy(pool_take(pool, (size_t)length + 1), text, (size_t)length);
    free(text);
    return kept;
}

void pool_free(struct pool *pool)
{
    while (pool->newest) {
        struct block *block = pool->newest;
        pool->newest = block->older;
        free(block);
    }
}
