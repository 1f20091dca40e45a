libdaydream_a_SOURCES += src/graph/work.c src/graph/work.h
libdaydream_a_SOURCES += src/graph/retime.c src/graph/retime.h
