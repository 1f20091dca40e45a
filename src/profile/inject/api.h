/* All that we call of CUPTI and of the driver. Neither is linked: the process's own copies are
 * used, because two copies of CUPTI collide. */
#ifndef DD_PROFILE_INJECT_API_H
#define DD_PROFILE_INJECT_API_H

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>
#include <stdbool.h>

/* What cuptiGetVersion gives for some releases. */
enum {
    DD_CUPTI_12_1 = 18,
    DD_CUPTI_12_8 = 26,
    DD_CUPTI_13_0 = 130000,
    DD_CUPTI_13_3 = 130300,
};

#define DD_API_FUNCTIONS(X)                                                                        \
    X(cuptiGetVersion)                                                                             \
    X(cuptiGetTimestamp)                                                                           \
    X(cuptiGetCallbackName)                                                                        \
    X(cuptiGetContextId)                                                                           \
    X(cuptiGetStreamIdEx)                                                                          \
    X(cuptiSubscribe)                                                                              \
    X(cuptiUnsubscribe)                                                                            \
    X(cuptiEnableCallback)                                                                         \
    X(cuptiSetThreadIdType)                                                                        \
    X(cuptiActivityRegisterCallbacks)                                                              \
    X(cuptiActivityEnable)                                                                         \
    X(cuptiActivityDisable)                                                                        \
    X(cuptiActivityFlushAll)                                                                       \
    X(cuptiActivityGetNextRecord)                                                                  \
    X(cuptiActivityGetNumDroppedRecords)

struct dd_api {
#define DD_API_MEMBER(name) __typeof__(name) *(name);
    DD_API_FUNCTIONS(DD_API_MEMBER)
#undef DD_API_MEMBER
    /* NULL before CUPTI 12.5. */
    CUptiResult (*enable_runtime_call)(CUpti_CallbackId id, uint8_t enable);
    CUptiResult (*enable_driver_call)(CUpti_CallbackId id, uint8_t enable);
    void *driver;
    uint32_t version;
};

extern struct dd_api dd_api;

/* Fills dd_api, or leaves a note that says why it cannot. */
bool dd_api_load(void);

/* Records the GPUs' properties. False while the driver is not ready. */
bool dd_api_record_devices(void);

#endif
