/* Memory that lives until the generator ends. Running out of it is fatal. */
#ifndef GENERATOR_POOL_H
#define GENERATOR_POOL_H

#include <stddef.h>

struct pool {
    struct block *newest;
};

/* Zeroed. */
void *pool_take(struct pool *pool, size_t bytes);

/* `items`, or a larger copy of it, with room for one more after the first `count`. The array must
 * have been grown by this function alone. */
void *pool_grow(struct pool *pool, void *items, size_t count, size_t item_bytes);

__attribute__((format(printf, 2, 3))) char *pool_format(struct pool *pool, const char *format, ...);

void pool_free(struct pool *pool);

#endif
