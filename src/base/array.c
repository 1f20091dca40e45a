#include "base/array.h"

#include <stdlib.h>
#include <string.h>

bool dd_array_grow(void *items, int32_t *capacity, int64_t total, size_t item_size)
{
    if (total > INT32_MAX)
        return false;
    int64_t wanted = DD_MAX(total, (int64_t)*capacity + *capacity / 2 + 16);
    wanted = DD_MIN(wanted, INT32_MAX);
    void *old;
    memcpy(&old, items, sizeof old);
    void *grown = realloc(old, (size_t)wanted * item_size);
    if (!grown)
        return false;
    memcpy(items, &grown, sizeof grown);
    *capacity = (int32_t)wanted;
    return true;
}

void dd_array_fill(void *to, const void *from, size_t size)
{
    if (size)
        memcpy(to, from, size);
}

void *dd_allocate(int64_t count, size_t item_size)
{
    return calloc(count > 0 ? (size_t)count : 1, item_size);
}

int64_t dd_quantile(int64_t *values, int32_t count, double fraction)
{
    if (count <= 0)
        return 0;
    int32_t wanted = DD_MIN((int32_t)(fraction * count), count - 1);
    for (int32_t low = 0, high = count - 1; low < high;) {
        int64_t pivot = values[wanted];
        int32_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (values[j] > pivot)
                j--;
            if (i <= j) {
                int64_t held = values[i];
                values[i++] = values[j];
                values[j--] = held;
            }
        }
        if (j < wanted)
            low = i;
        if (wanted < i)
            high = j;
    }
    return values[wanted];
}
