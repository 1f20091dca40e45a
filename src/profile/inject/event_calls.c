#include "profile/inject/event_calls.h"

#include "profile/inject/output.h"

#include <cupti.h>

#define NO_STREAM UINT32_MAX
#define ABSENT SIZE_MAX
#define RECORDS CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_UNKNOWN
#define WAITS CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT
#define ID(function) CUPTI_DRIVER_TRACE_CBID_##function
#define STREAM(function) offsetof(function##_params, hStream)
#define EVENT(function) offsetof(function##_params, hEvent)
#define WITH_BOTH(function) ID(function), STREAM(function), EVENT(function)

static const struct watched {
    CUpti_ActivitySynchronizationType type;
    CUpti_CallbackId id;
    size_t stream, event; /* offsets among its parameters */
    bool per_thread;      /* its default stream is the thread's own */
} watched[] = {
    {RECORDS, WITH_BOTH(cuEventRecord), false},
    {RECORDS, WITH_BOTH(cuEventRecord_ptsz), true},
    {RECORDS, WITH_BOTH(cuEventRecordWithFlags), false},
    {RECORDS, WITH_BOTH(cuEventRecordWithFlags_ptsz), true},
    {WAITS, WITH_BOTH(cuStreamWaitEvent), false},
    {WAITS, WITH_BOTH(cuStreamWaitEvent_ptsz), true},
    {CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, ID(cuEventSynchronize), ABSENT,
     EVENT(cuEventSynchronize), false},
    {CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, ID(cuStreamSynchronize),
     STREAM(cuStreamSynchronize), ABSENT, false},
    {CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, ID(cuStreamSynchronize_ptsz),
     STREAM(cuStreamSynchronize_ptsz), ABSENT, true},
};

void dd_event_record_add(uint32_t correlation, uint32_t context, uint32_t stream, int64_t event,
                         int64_t recording)
{
    int64_t values[DD_SYNC_VALUES] = {0, 0, stream, correlation, context, event, recording};
    dd_output_add(DD_RECORD_EVENT, values, DD_SYNC_VALUES, NULL);
}

void dd_sync_record_add(CUpti_ActivitySynchronizationType type, uint32_t correlation,
                        uint32_t context, uint32_t stream, int64_t event, int64_t recording)
{
    static const struct {
        const char *name;
        bool has_stream, has_event;
    } types[] = {{"Unknown Sync", false, false},
                 {"Event Sync", false, true},
                 {"Stream Wait Event", true, true},
                 {"Stream Sync", true, false},
                 {"Context Sync", false, false}};
    size_t i = (size_t)type < DD_COUNT_OF(types) ? type : 0;
    int64_t values[DD_SYNC_VALUES] = {
        [DD_SPAN_LANE] = types[i].has_stream && stream != NO_STREAM ? (int64_t)stream : -1,
        [DD_SPAN_ID] = correlation,
        [DD_SYNC_CONTEXT] = context,
        [DD_SYNC_EVENT] = types[i].has_event ? event : -1,
        [DD_SYNC_RECORDING] = recording,
    };
    dd_output_add(DD_RECORD_SYNC, values, DD_SYNC_VALUES, types[i].name);
}

static void *parameter(const CUpti_CallbackData *call, size_t offset)
{
    void *handle = NULL;
    if (offset != ABSENT)
        memcpy(&handle, (const char *)call->functionParams + offset, sizeof handle);
    return handle;
}

static void add_watched(const struct watched *function, const CUpti_CallbackData *call)
{
    uint32_t context = 0, stream = NO_STREAM;
    int64_t event = (intptr_t)parameter(call, function->event);
    dd_api.cuptiGetContextId(call->context, &context);
    if (function->stream != ABSENT &&
        dd_api.cuptiGetStreamIdEx(call->context, parameter(call, function->stream),
                                  function->per_thread, &stream))
        return;
    if (function->type == RECORDS)
        dd_event_record_add(call->correlationId, context, stream, event, 0);
    else
        dd_sync_record_add(function->type, call->correlationId, context, stream, event, 0);
}

void CUPTIAPI dd_event_calls_observe(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                     const void *data)
{
    const CUpti_CallbackData *call = data;
    (void)unused;
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || call->callbackSite != CUPTI_API_EXIT ||
        !dd_output_is_open())
        return;
    for (size_t i = 0; i < DD_COUNT_OF(watched); i++)
        if (watched[i].id == id)
            add_watched(&watched[i], call);
}

CUptiResult dd_event_calls_enable(CUpti_SubscriberHandle subscriber, bool enable)
{
    CUptiResult result = CUPTI_SUCCESS;
    for (size_t i = 0; !result && i < DD_COUNT_OF(watched); i++)
        result = dd_api.cuptiEnableCallback(enable, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                                            watched[i].id);
    return result;
}
