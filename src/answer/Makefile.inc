libdaydream_a_SOURCES += src/answer/advice.c src/answer/advice.h
libdaydream_a_SOURCES += src/answer/answer.c src/answer/answer.h
libdaydream_a_SOURCES += src/answer/breakdown.c src/answer/breakdown.h
libdaydream_a_SOURCES += src/answer/combination.c src/answer/combination.h
libdaydream_a_SOURCES += src/answer/communication.c src/answer/communication.h
libdaydream_a_SOURCES += src/answer/comparison.c src/answer/comparison.h
libdaydream_a_SOURCES += src/answer/forecast.c src/answer/forecast.h
libdaydream_a_SOURCES += src/answer/study.c src/answer/study.h
