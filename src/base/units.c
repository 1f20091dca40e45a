#include "base/units.h"

#include "base/array.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct unit {
    const char *name;
    double factor;
    enum dd_quantity quantity;
    bool printed; /* printed ones stand in rising order */
} units[] = {
    {"", 1, DD_QUANTITY_NUMBER, true},
    {"B", 1, DD_QUANTITY_SIZE, true},
    {"KiB", 0x1p10, DD_QUANTITY_SIZE, true},
    {"MiB", 0x1p20, DD_QUANTITY_SIZE, true},
    {"GiB", 0x1p30, DD_QUANTITY_SIZE, true},
    {"TiB", 0x1p40, DD_QUANTITY_SIZE, true},
    {"kB", 1e3, DD_QUANTITY_SIZE, false},
    {"KB", 1e3, DD_QUANTITY_SIZE, false},
    {"MB", 1e6, DD_QUANTITY_SIZE, false},
    {"GB", 1e9, DD_QUANTITY_SIZE, false},
    {"TB", 1e12, DD_QUANTITY_SIZE, false},
    {"B/s", 1, DD_QUANTITY_RATE, true},
    {"kB/s", 1e3, DD_QUANTITY_RATE, true},
    {"MB/s", 1e6, DD_QUANTITY_RATE, true},
    {"GB/s", 1e9, DD_QUANTITY_RATE, true},
    {"TB/s", 1e12, DD_QUANTITY_RATE, true},
    {"MiB/s", 0x1p20, DD_QUANTITY_RATE, false},
    {"GiB/s", 0x1p30, DD_QUANTITY_RATE, false},
    {"Mbit/s", 1e6 / 8, DD_QUANTITY_RATE, false},
    {"Gbit/s", 1e9 / 8, DD_QUANTITY_RATE, false},
    {"Tbit/s", 1e12 / 8, DD_QUANTITY_RATE, false},
    {"Mb/s", 1e6 / 8, DD_QUANTITY_RATE, false},
    {"Gb/s", 1e9 / 8, DD_QUANTITY_RATE, false},
    {"Tb/s", 1e12 / 8, DD_QUANTITY_RATE, false},
    {"Mbps", 1e6 / 8, DD_QUANTITY_RATE, false},
    {"Gbps", 1e9 / 8, DD_QUANTITY_RATE, false},
    {"Tbps", 1e12 / 8, DD_QUANTITY_RATE, false},
    {"ns", 1, DD_QUANTITY_TIME, true},
    {"us", 1e3, DD_QUANTITY_TIME, true},
    {"ms", 1e6, DD_QUANTITY_TIME, true},
    {"s", 1e9, DD_QUANTITY_TIME, true},
    {"\u00b5s", 1e3, DD_QUANTITY_TIME, false},
    {"\u03bcs", 1e3, DD_QUANTITY_TIME, false},
};

enum dd_status dd_quantity_parse(enum dd_quantity quantity, const char *text, double *value,
                                 struct dd_error *err)
{
    static const char *const wanted[] = {
        "a number, such as 2 or 0.5",
        "a size with its unit, such as 25MiB, 1.5GB or 4096B",
        "a rate with its unit, such as 400Gbit/s or 130GB/s",
        "a time with its unit, such as 5us, 1.2ms or 2s",
    };
    char *rest;
    double number = strtod(text, &rest);
    bool decimal = rest != text && strspn(text, "+-.0123456789eE") >= (size_t)(rest - text);
    rest += *rest == ' ';
    for (size_t i = 0; decimal && i < DD_COUNT_OF(units); i++) {
        bool named = !strcmp(units[i].name, rest) || (!*rest && number == 0);
        if (units[i].quantity == quantity && named && isfinite(number * units[i].factor)) {
            *value = number * units[i].factor;
            return DD_OK;
        }
    }
    return dd_fail(err, DD_BAD_INPUT, "'%s' is not %s", text, wanted[quantity]);
}

struct dd_quantity_text dd_quantity_format(enum dd_quantity quantity, double value)
{
    const struct unit *unit = NULL;
    for (size_t i = 0; i < DD_COUNT_OF(units); i++)
        if (units[i].quantity == quantity && units[i].printed &&
            (!unit || fabs(value) >= units[i].factor))
            unit = &units[i];
    struct dd_quantity_text out = {"0"};
    if (!unit || value == 0)
        return out;
    double shown = value / unit->factor;
    const char *space = unit->name[0] ? " " : "";
    if (fabs(shown) >= 1000 && fabs(shown) < 1e15)
        snprintf(out.text, sizeof out.text, "%.0f%s%s", shown, space, unit->name);
    else
        snprintf(out.text, sizeof out.text, "%.*g%s%s", fabs(shown) >= 100 ? 4 : 3, shown, space,
                 unit->name);
    return out;
}
