/* Sizes, rates and times as users type and read them. No command sets a locale. */
#ifndef DD_BASE_UNITS_H
#define DD_BASE_UNITS_H

#include "base/error.h"

enum dd_quantity {
    DD_QUANTITY_NUMBER, /* no unit */
    DD_QUANTITY_SIZE,   /* bytes: 25MiB, 1.5GB */
    DD_QUANTITY_RATE,   /* bytes per second: 400Gbit/s, 130GB/s */
    DD_QUANTITY_TIME,   /* nanoseconds: 5us, 1.2ms */
};

/* A finite value in the quantity's base unit. A unit is required unless the value is 0: a bare
 * 25 could mean bytes or, as in PyTorch, megabytes. */
enum dd_status dd_quantity_parse(enum dd_quantity quantity, const char *text, double *value,
                                 struct dd_error *err);

struct dd_quantity_text {
    char text[32];
};

/* For people, to three or four figures: "126 ms", "36.6 GiB", "50 GB/s". */
struct dd_quantity_text dd_quantity_format(enum dd_quantity quantity, double value);

#endif
