/* Writes synthetic traces whose true step time is known. It shares no code with the simulator, so
 * that each checks the other. See docs/testing.md. */
#include "machine.h"
#include "step.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* The period settles within a few steps; the rest is margin. */
enum {
    SETTLING_STEPS = 200,
    TIMED_STEPS = 50
};

static struct machine machine_create(const struct options *options, const struct script *scripts,
                                     double noise, struct pool *pool)
{
    struct machine machine = {.rank_count = (int)options->ranks,
                              .noise = noise,
                              .random_state = (uint64_t)options->seed,
                              .sync_records = options->sync_records};
    machine.ranks = pool_take(pool, (size_t)machine.rank_count * sizeof *machine.ranks);
    for (int i = 0; i < machine.rank_count; i++)
        machine.ranks[i].script = scripts[i];
    return machine;
}

static double run_steps(struct machine *machine, int count)
{
    double done_ns = 0;
    for (int i = 0; i < count; i++)
        done_ns = machine_step(machine);
    return done_ns;
}

static double steady_step_us(struct machine *machine)
{
    double settled_ns = run_steps(machine, SETTLING_STEPS);
    return (run_steps(machine, TIMED_STEPS) - settled_ns) / TIMED_STEPS / 1e3;
}

/* Returns the number of steps recorded. */
static int64_t record(struct machine *machine, const struct options *options, struct pool *pool)
{
    bool folder = machine->rank_count > 1;
    if (folder && mkdir(options->output, 0777) && errno != EEXIST)
        err(1, "%s", options->output);
    run_steps(machine, (int)options->skip);
    for (int i = 0; i < machine->rank_count; i++) {
        const char *path =
            folder ? pool_format(pool, "%s/rank-%d.json", options->output, i) : options->output;
        rank_start_recording(&machine->ranks[i], writer_open(path, options, i, pool));
    }
    const struct writer *first = machine->ranks[0].writer;
    int64_t steps = 0;
    for (;
         (double)steps < options->steps || (double)first->flushed_bytes < options->megabytes * 1e6;
         steps++)
        machine_step(machine);
    for (int i = 0; i < machine->rank_count; i++)
        rank_stop_recording(&machine->ranks[i]);
    return steps;
}

static void print_counts(FILE *file, const struct machine *machine, int64_t steps)
{
    struct tally total = {0};
    for (int i = 0; i < machine->rank_count; i++) {
        total.kernels += machine->ranks[i].tally.kernels;
        total.memcpys += machine->ranks[i].tally.memcpys;
        total.blocked_launches += machine->ranks[i].tally.blocked_launches;
    }
    fprintf(file,
            ", \"steps\": %" PRId64 ", \"kernels\": %" PRId64 ", \"memcpys\": %" PRId64
            ", \"blocked_launches\": %" PRId64,
            steps, total.kernels, total.memcpys, total.blocked_launches);
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct pool pool = {0};
    struct model model = model_build(&options, &pool);
    struct script scripts[MAX_RANKS];
    bool change_used[MAX_CHANGES] = {0};
    for (int rank = 0; rank < (int)options.ranks; rank++)
        scripts[rank] = step_script(&options, &model, rank, &pool, change_used);
    for (int i = 0; i < options.change_count; i++)
        if (!change_used[i])
            errx(2, "change %d selects nothing in this workload", i + 1);

    struct machine steady = machine_create(&options, scripts, 0, &pool);
    struct machine recorded = machine_create(&options, scripts, options.noise, &pool);
    double step_us = steady_step_us(&steady);
    int64_t steps = options.output ? record(&recorded, &options, &pool) : 0;

    FILE *truth = options.output && !strcmp(options.output, "-") ? stderr : stdout;
    fprintf(truth, "{\"step_us\": %.3f, \"peak_memory_bytes\": %" PRId64, step_us,
            steady.ranks[0].tally.peak_bytes);
    print_counts(truth, &recorded, steps);
    fputs("}\n", truth);
    pool_free(&pool);
    return 0;
}
