/* Small databases of our own making, laid out as the profilers lay theirs out. */
#ifndef DD_TESTS_DATABASE_FIXTURE_H
#define DD_TESTS_DATABASE_FIXTURE_H

/* Process 1, thread 1 launches one kernel on stream 7. Columns stand in an order of their own. */
#define DD_NSIGHT_FIXTURE                                                                          \
    "CREATE TABLE StringIds(id INTEGER PRIMARY KEY, value);"                                       \
    "INSERT INTO StringIds VALUES (0, 'gemm'), (1, 'cudaLaunchKernel_ptsz_v7000'),"                \
    " (9, 'ncclAllReduce'), (10, 'python');"                                                       \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(demangledName, start, end, streamId, correlationId,"  \
    " globalPid DEFAULT 16777216, deviceId DEFAULT 0, gridX DEFAULT 2, gridY DEFAULT 3,"           \
    " gridZ DEFAULT 4, blockX DEFAULT 32, blockY DEFAULT 2, blockZ DEFAULT 1);"                    \
    "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL(demangledName, start, end, streamId, correlationId)"   \
    " VALUES (0, 200, 900, 7, 1);"                                                                 \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(nameId, start, end, correlationId, globalTid);"      \
    "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 100, 150, 1, 16777217);"                   \
    "CREATE TABLE NVTX_EVENTS(start, end, text, jsonText, textId, eventType DEFAULT 59,"           \
    " globalTid DEFAULT 16777217);"

/* Times pass what a double can hold, and the thread's id is negative. */
#define DD_NVPROF_FIXTURE                                                                          \
    "CREATE TABLE StringTable(_id_ INTEGER PRIMARY KEY, value);"                                   \
    "INSERT INTO StringTable VALUES (1, '_Z4axpyIfEvPT_'), (2, 'Tesla'), (3, 'addmm'),"            \
    " (4, '__start_profile'), (5, 'forward');"                                                     \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL(start, end, streamId, correlationId,"      \
    " deviceId, name);"                                                                            \
    "INSERT INTO CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL"                                            \
    " VALUES (1600000000000000201, 1600000000000000903, 7, 1, 0, 1);"                              \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY(start, end, streamId, correlationId, bytes,"          \
    " copyKind, srcKind, dstKind);"                                                                \
    "INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY"                                                       \
    " VALUES (1600000000000001000, 1600000000000001100, 7, 2, 8, 2, 3, 1);"                        \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME(cbid, start, end, threadId, correlationId);"         \
    "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME"                                                      \
    " VALUES (211, 1600000000000000101, 1600000000000000151, -2, 1),"                              \
    " (9999, 1600000000000000161, 1600000000000000171, -2, 3);"                                    \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_DEVICE(id, name, numMultiprocessors);"                       \
    "INSERT INTO CUPTI_ACTIVITY_KIND_DEVICE VALUES (0, 2, 80), (1, 5, 3);"                         \
    "CREATE TABLE CUPTI_ACTIVITY_KIND_MARKER(flags, id, timestamp, name,"                          \
    " objectId DEFAULT x'01000000FEFFFFFF00000000');"                                              \
    "INSERT INTO CUPTI_ACTIVITY_KIND_MARKER(flags, id, timestamp, name) VALUES"                    \
    " (1, 0, 1600000000000000001, 4), (2, 1, 1600000000000000010, 5),"                             \
    " (2, 2, 1600000000000000020, 3), (4, 2, 1600000000000000180, 0),"                             \
    " (4, 1, 1600000000000000190, 0);"

#endif
