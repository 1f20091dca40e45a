/* What an input may hold. Each is far above real use; docs/traces.md lists them. */
#ifndef DD_IMPORT_CAPS_H
#define DD_IMPORT_CAPS_H

enum {
    DD_LIMIT_FILE_GIB = 64, /* after decompression */
    DD_LIMIT_EXPANSION = 200,
    DD_LIMIT_EXPANSION_FREE_MIB = 64, /* a smaller file may expand by any factor */
    DD_LIMIT_VALUE_MIB = 32,          /* one event, or one item of metadata */
    DD_LIMIT_NAME_MIB = 1,
    DD_LIMIT_NESTING = 256,
    DD_LIMIT_EVENTS = 200000000,
    DD_LIMIT_NAMES = 10000000,
    DD_LIMIT_LANES = 65536,
    DD_LIMIT_RANKS = 4096,
    DD_LIMIT_FOLDER_FILES = 16384,
};

#endif
