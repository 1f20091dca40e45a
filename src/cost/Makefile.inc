libdaydream_a_SOURCES += src/cost/calibrate.c
libdaydream_a_SOURCES += src/cost/cluster.c src/cost/cluster.h
libdaydream_a_SOURCES += src/cost/cluster_data.c src/cost/cluster_data.h
libdaydream_a_SOURCES += src/cost/collective.c src/cost/collective.h
libdaydream_a_SOURCES += src/cost/nccl_log.c src/cost/nccl_log.h
libdaydream_a_SOURCES += src/cost/topology.c src/cost/topology.h
