#include "tests/sim/machine.h"

#include "engine/sched/trials.h"

#include <math.h>

/* Near SmolLM2-135M on two cores. */
const struct machine USUAL_MACHINE = {
    .stream = 1.8e-3,
    .row = 0.13e-3,
    .output = 0.45e-3,
    .logit_row = 0.03e-3,
    .attended = 0.058e-6,
    .entry = 0.3e-6,
    .fold = 0.3e-3,
    .fresh_page = 0.3e-3,
    .slowdown = 1,
    .misjudged = 1,
};

const struct scheduler_options USUAL_DENSE = {false, true, {1, 2, 4, 8, 16, 32}, 6, 512};
const struct scheduler_options USUAL_CAT = {true, false, {4, 8, 16, 32}, 4, 132};

static const double EXITED_SHARE = 0.8, COMPRESSOR_SHARE = 0.06;

double machine_seconds(const struct machine *machine, const struct load *load)
{
    const struct work *work = &load->work;
    double rows = work->rows + EXITED_SHARE * work->exited_rows;
    double compressor = hypot(machine->stream, machine->row * work->compressor_rows);
    return hypot(machine->stream, machine->row * rows) +
           (work->compressor_rows > 0 ? COMPRESSOR_SHARE * compressor : 0) +
           (work->logit_rows > 0 ? machine->output : 0) + machine->logit_row * work->logit_rows +
           machine->attended * work->attended + machine->entry * work->entries +
           machine->fold * work->folds + machine->fresh_page * load->fresh_pages;
}

void machine_calibrate(struct cost_model *cost, const struct machine *machine,
                       const struct scheduler_options *options)
{
    struct cost_sample samples[TRIAL_COUNT] = {0};
    for (int i = 0; i < TRIAL_COUNT; i++) {
        int size = TRIALS[i].coarsest ? options->chunk_size_count - 1 : 0;
        struct layout layout = {options->summarises, options->chunk_sizes[size],
                                .can_exit = options->can_exit};
        struct slice slice = trial_slice(&TRIALS[i], layout, SIM_CONTEXT);
        for (int stream = 0; stream < TRIALS[i].streams; stream++)
            load_add_slice(&samples[i].load, &slice.layout, slice.start, slice.end, true);
        samples[i].load.fresh_pages =
            TRIALS[i].fresh ? layout_ordered_pages(&layout, slice.end) : 0;
        samples[i].seconds = machine->misjudged * machine_seconds(machine, &samples[i].load);
    }
    struct work ops = {.rows = 106e6, .logit_rows = 28e6, .attended = 34560};
    ops.exited_rows = options->can_exit ? EXITED_SHARE * ops.rows : 0;
    ops.compressor_rows = options->summarises ? COMPRESSOR_SHARE * ops.rows : 0;
    cost_init(cost, &(struct cost_shape){135000000, 800000, ops});
    cost_calibrate(cost, samples, COUNT_OF(samples), 0);
}
