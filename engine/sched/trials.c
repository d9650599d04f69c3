#include "engine/sched/trials.h"

#include "engine/base/macros.h"

const struct trial TRIALS[TRIAL_COUNT] = {
    {.streams = 1, .tokens = 128, .fresh = true},
    {.streams = 1, .tokens = 128},
    {.streams = 1, .position = 64, .tokens = 1},
    {.streams = 1, .position = TRIAL_FARTHEST, .tokens = 1},
    {.streams = 1, .position = TRIAL_FARTHEST, .tokens = 64},
    {.streams = TRIAL_MOST_STREAMS, .position = 64, .tokens = 1},
    {.streams = 1, .position = 2 * SPAN_TOKENS, .tokens = 512, .coarsest = true},
    {.streams = 1, .tokens = 256},
    {.streams = 4, .position = TRIAL_FARTHEST / 4, .tokens = 1},
    {.streams = 1, .tokens = 32},
    {.streams = 1, .position = 2 * SPAN_TOKENS - 1, .tokens = 1, .coarsest = true},
};

struct slice trial_slice(const struct trial *trial, struct layout layout, int context)
{
    int start = MIN(trial->position, context / 2 / MAX_CHUNK_SIZE * MAX_CHUNK_SIZE);
    int limit = MIN(start + trial->tokens, context - 1);
    /* A decode follows its prompt; a slice is the middle of a prompt that fills the context. */
    layout.prompt_tokens = trial->tokens == 1 ? MAX(start, 1) : context;
    return (struct slice){.layout = layout,
                          .start = start,
                          .end = layout_slice_end(&layout, start, limit, SLICE_MAX_ROWS)};
}
