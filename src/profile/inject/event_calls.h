/* What event and synchronising calls name: from CUPTI's records, or from the calls themselves. */
#ifndef DD_PROFILE_INJECT_EVENT_CALLS_H
#define DD_PROFILE_INJECT_EVENT_CALLS_H

#include "profile/inject/api.h"

void dd_event_record_add(uint32_t correlation, uint32_t context, uint32_t stream, int64_t event,
                         int64_t recording);
void dd_sync_record_add(CUpti_ActivitySynchronizationType type, uint32_t correlation,
                        uint32_t context, uint32_t stream, int64_t event, int64_t recording);

/* The subscriber's callback, which adds the same records from the driver's calls once enabled. */
void CUPTIAPI dd_event_calls_observe(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                     const void *data);
CUptiResult dd_event_calls_enable(CUpti_SubscriberHandle subscriber, bool enable);

#endif
