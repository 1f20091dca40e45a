/* The part of NVTX's binary interface that a tool fills in. It is fixed for all of version 3, but
 * its headers do not come with CUPTI, and those for payloads only with recent toolkits. */
#ifndef DD_PROFILE_INJECT_NVTX_ABI_H
#define DD_PROFILE_INJECT_NVTX_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    NVTX_TABLE_CALLBACKS = 1,
    NVTX_MODULE_CORE = 1,
    NVTX_MODULE_DOMAINS = 5,
    NVTX_MODULE_PAYLOADS = 2, /* among extensions */
    NVTX_MESSAGE_ASCII = 1,
    NVTX_MESSAGE_REGISTERED = 3,
    NVTX_PAYLOAD_EXTENDED = (int32_t)0xDFBD0009,
    NVTX_SLOT_REGISTER_SCHEMA = 0,
    NVTX_SLOT_PUSH_PAYLOAD = 3,
    NVTX_SLOT_POP_PAYLOAD = 4,
};

typedef void (*nvtx_function)(void);

struct nvtx_callbacks {
    size_t size;
    int (*get_slots)(int module, nvtx_function ***slots, unsigned *count);
};

struct nvtx_extension {
    uint16_t version, size, module, compatibility;
    size_t segment_count;
    struct nvtx_segment {
        size_t id, slot_count;
        intptr_t *slots;
    } * segments;
};

struct nvtx_payload {
    uint64_t schema;
    size_t size;
    const char *bytes;
};

struct nvtx_attributes {
    uint16_t version, size;
    uint32_t category;
    int32_t color_type;
    uint32_t color;
    int32_t payload_type, payload_count;
    const struct nvtx_payload *payloads;
    int32_t message_type;
    const char *message;
};

struct nvtx_schema_entry {
    uint64_t flags, type;
    const char *name, *description;
    uint64_t detail, offset;
    const void *semantics, *reserved;
};

struct nvtx_schema {
    uint64_t field_mask;
    const char *name;
    uint64_t type, flags;
    const struct nvtx_schema_entry *entries;
    size_t entry_count, size, alignment;
    uint64_t id;
};

#endif
