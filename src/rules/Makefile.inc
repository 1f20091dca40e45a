libdaydream_a_SOURCES += src/rules/scenario.c src/rules/scenario.h
