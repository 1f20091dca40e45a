/* The ranges that the hooks timed themselves: modules, garbage collections and phases. */
#ifndef DD_PROFILE_MARKS_H
#define DD_PROFILE_MARKS_H

#include "profile/events.h"

/* Pairs the marks and writes them. False when memory runs out. */
bool dd_marks_write(const struct dd_spool *spool, bool with_stand_ins, struct dd_events *events);

#endif
