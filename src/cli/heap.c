#include "cli/heap.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE_BYTES = 2 << 20,
    PREPARED_BYTES = 30 << 20,
    LARGEST_BLOCK_BYTES = 32 << 20 /* that glibc will take from its heap */
};

void dd_heap_prepare(void)
{
#if defined(__GLIBC__) && defined(MADV_HUGEPAGE)
    /* Arrays then come from the heap, and it is kept when they are freed. */
    mallopt(M_MMAP_THRESHOLD, LARGEST_BLOCK_BYTES);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_BLOCK_BYTES);
    char *block = malloc(PREPARED_BYTES);
    if (block)
        madvise(block + -(uintptr_t)block % HUGE_PAGE_BYTES, PREPARED_BYTES - HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
    free(block);
#endif
}
