/* The values of A..B:STEP, or of A..B:xFACTOR. */
#ifndef DD_SWEEP_RANGE_H
#define DD_SWEEP_RANGE_H

#include "base/units.h"
#include "rules/scenario.h"

/* Adds `prefix` and each value as one word, in the unit of A. A term with no unit takes that of
 * the next one that has one. */
enum dd_status dd_range_expand(const char *text, enum dd_quantity quantity, const char *prefix,
                               struct dd_words *words, struct dd_error *err);

#endif
