/* A study, and what was predicted from it, held against another real run. */
#ifndef DD_ANSWER_COMPARISON_H
#define DD_ANSWER_COMPARISON_H

#include "answer/breakdown.h"
#include "answer/forecast.h"

enum dd_side {
    DD_SIDE_BASELINE,
    DD_SIDE_PREDICTION, /* the baseline again when nothing was predicted */
    DD_SIDE_AGAINST,
    DD_SIDE_COUNT
};

struct dd_compared_row {
    const char *name;
    struct dd_row_times sides[DD_SIDE_COUNT];
    double miss_ns; /* how far the prediction's work is from the other run's, either way */
};

/* Rows are matched by name, and one that a side lacks is zero there. */
struct dd_comparison {
    enum dd_grouping by;
    DD_ARRAY(struct dd_compared_row) rows; /* the prediction's largest miss first */
    struct dd_breakdown sides[DD_SIDE_COUNT];
};

/* `forecast` may be NULL. Clear `comparison` whatever the status. */
enum dd_status dd_comparison_make(struct dd_comparison *comparison, enum dd_grouping by,
                                  const struct dd_study *study, const struct dd_forecast *forecast,
                                  const struct dd_study *against, struct dd_error *err);
void dd_comparison_clear(struct dd_comparison *comparison);

#endif
