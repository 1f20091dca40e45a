#include "answer/comparison.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double miss_ns(const struct dd_compared_row *row, enum dd_grouping by)
{
    const struct dd_row_times *a = &row->sides[DD_SIDE_PREDICTION];
    const struct dd_row_times *b = &row->sides[DD_SIDE_AGAINST];
    return fabs(a->gpu_ns - b->gpu_ns) +
           (dd_grouping_is_of_gpu(by) ? 0 : fabs(a->host_ns - b->host_ns));
}

static int compare_misses(const void *left, const void *right)
{
    const struct dd_compared_row *a = left, *b = right;
    double difference = b->miss_ns - a->miss_ns;
    return difference == 0 ? strcmp(a->name, b->name) : (difference > 0) - (difference < 0);
}

/* `names` numbers the rows from 1, as they are first seen. */
static bool join_side(struct dd_comparison *comparison, enum dd_side side, struct dd_names *names)
{
    const struct dd_breakdown *breakdown = &comparison->sides[side];
    for (int32_t i = 0; i < breakdown->rows.count; i++) {
        const struct dd_row *row = &breakdown->rows.at[i];
        dd_name number = dd_names_intern(names, row->name, strlen(row->name));
        if (number <= 0 ||
            (number > comparison->rows.count &&
             !dd_array_push(comparison->rows, (struct dd_compared_row){.name = row->name})))
            return false;
        comparison->rows.at[number - 1].sides[side] = row->times;
    }
    return true;
}

enum dd_status dd_comparison_make(struct dd_comparison *comparison, enum dd_grouping by,
                                  const struct dd_study *study, const struct dd_forecast *forecast,
                                  const struct dd_study *against, struct dd_error *err)
{
    *comparison = (struct dd_comparison){.by = by};
    const struct dd_graph *loops[] = {study->loop, forecast ? forecast->graph : study->loop,
                                      against->loop};
    const struct dd_schedule *schedules[] = {
        &study->baseline, forecast ? &forecast->schedule : &study->baseline, &against->baseline};
    struct dd_names names = {0};
    enum dd_status status = DD_OK;
    for (enum dd_side side = DD_SIDE_BASELINE; !status && side < DD_SIDE_COUNT; side++) {
        status = dd_breakdown_make(&comparison->sides[side], by, loops[side], schedules[side], err);
        if (!status && !join_side(comparison, side, &names))
            status = dd_fail_memory(err);
    }
    dd_names_clear(&names);
    for (int32_t i = 0; i < comparison->rows.count; i++)
        comparison->rows.at[i].miss_ns = miss_ns(&comparison->rows.at[i], by);
    if (comparison->rows.count > 1)
        qsort(comparison->rows.at, (size_t)comparison->rows.count, sizeof *comparison->rows.at,
              compare_misses);
    return status;
}

void dd_comparison_clear(struct dd_comparison *comparison)
{
    for (int side = 0; side < DD_SIDE_COUNT; side++)
        dd_breakdown_clear(&comparison->sides[side]);
    free(comparison->rows.at);
    *comparison = (struct dd_comparison){0};
}
