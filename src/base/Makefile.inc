libdaydream_a_SOURCES += src/base/array.c src/base/array.h
libdaydream_a_SOURCES += src/base/error.c src/base/error.h
libdaydream_a_SOURCES += src/base/names.c src/base/names.h
libdaydream_a_SOURCES += src/base/notes.c src/base/notes.h
libdaydream_a_SOURCES += src/base/parse_json.c src/base/parse_json.h
libdaydream_a_SOURCES += src/base/paths.c src/base/paths.h
libdaydream_a_SOURCES += src/base/text.c src/base/text.h
libdaydream_a_SOURCES += src/base/units.c src/base/units.h
