libdaydream_a_SOURCES += src/graph/work.c src/graph/work.h
