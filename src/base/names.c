#include "base/names.h"

#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 32768
};

struct dd_name_block {
    struct dd_name_block *next;
    size_t used, size;
    char text[];
};

static uint32_t hash_text(const char *text, size_t length)
{
    const uint64_t odd = 0x9e3779b97f4a7c15U;
    uint64_t hash = length, word = 0;
    if (length < 8) {
        for (size_t i = 0; i < length; i++)
            word = word << 8 | (unsigned char)text[i];
    } else {
        for (size_t i = 0; i + 8 < length; i += 8) {
            memcpy(&word, text + i, 8);
            hash = (hash ^ word) * odd;
            hash ^= hash >> 32;
        }
        memcpy(&word, text + length - 8, 8);
    }
    hash = (hash ^ word) * odd;
    return (uint32_t)(((hash ^ hash >> 32) * odd) >> 32);
}

static bool grow_slots(struct dd_names *names)
{
    uint32_t mask = names->slot_mask ? names->slot_mask * 2 + 1 : 255;
    dd_name *slots = calloc((size_t)mask + 1, sizeof *slots);
    if (!slots)
        return false;
    for (dd_name name = 1; name < names->entries.count; name++) {
        uint32_t slot = names->entries.at[name].hash & mask;
        while (slots[slot])
            slot = (slot + 1) & mask;
        slots[slot] = name;
    }
    free(names->slots);
    names->slots = slots;
    names->slot_mask = mask;
    return true;
}

static const char *keep_text(struct dd_names *names, const char *text, size_t length)
{
    struct dd_name_block *block = names->blocks;
    if (!block || block->size - block->used <= length) {
        size_t size = DD_MAX(length + 1, (size_t)BLOCK_BYTES);
        block = malloc(sizeof *block + size);
        if (!block)
            return NULL;
        *block = (struct dd_name_block){.next = names->blocks, .size = size};
        names->blocks = block;
    }
    char *kept = memcpy(block->text + block->used, text, length);
    kept[length] = '\0';
    block->used += length + 1;
    return kept;
}

dd_name dd_names_intern(struct dd_names *names, const char *text, size_t length)
{
    if (!length)
        return 0;
    if (!names->entries.count && !dd_array_push(names->entries, (struct dd_name_entry){"", 0, 0}))
        return DD_NONE;
    if ((uint32_t)names->entries.count * 2 > names->slot_mask && !grow_slots(names))
        return DD_NONE;
    uint32_t hash = hash_text(text, length), slot = hash & names->slot_mask;
    for (; names->slots[slot]; slot = (slot + 1) & names->slot_mask) {
        const struct dd_name_entry *entry = &names->entries.at[names->slots[slot]];
        if (entry->hash == hash && entry->length == length && !memcmp(entry->text, text, length))
            return names->slots[slot];
    }
    const char *kept = keep_text(names, text, length);
    if (!kept ||
        !dd_array_push(names->entries, (struct dd_name_entry){kept, (uint32_t)length, hash}))
        return DD_NONE;
    return names->slots[slot] = names->entries.count - 1;
}

void dd_names_clear(struct dd_names *names)
{
    while (names->blocks) {
        struct dd_name_block *next = names->blocks->next;
        free(names->blocks);
        names->blocks = next;
    }
    free(names->entries.at);
    free(names->slots);
    *names = (struct dd_names){0};
}
