#include "engine/eval/reading.h"

#include "engine/sample/sampler.h"

#include <float.h>

int reading_open(struct reading **out, const struct loaded *loaded, const struct passage *passage,
                 int chunk_size, struct error *err)
{
    int capacity = passage->length + passage->tail;
    CLEANUP(reading_close)
    struct reading *reading = calloc(1, sizeof *reading + (capacity + 1) * sizeof(int32_t));
    if (!reading)
        return error_memory(err);
    reading->loaded = loaded;
    reading->passage = passage;
    reading->layout = loaded_layout(loaded, chunk_size, passage->length, false);
    memcpy(reading->ids, passage->ids, passage->filled * sizeof(int32_t));
    TRY(solo_open(&reading->solo, loaded->model, &reading->layout, capacity, err));
    *out = TAKE(reading);
    return 0;
}

void reading_close(struct reading *reading)
{
    if (reading)
        solo_close(reading->solo);
    free(reading);
}

static void read_logits(void *context, const struct slice *slice, int position, float *logits,
                        int worker)
{
    struct reading *reading = context;
    struct sampler *sampler = reading->loaded->samplers[worker];
    int index = position + 1 - slice->layout.prompt_tokens;
    reading->choices[index] = sampler_pick(sampler, &SAMPLING_GREEDY, logits, NULL, 0, 0);
    reading->logprobs[index] = sampler_score(sampler, logits, slice->tokens[position + 1], NULL, 0);
}

int reading_advance(struct reading *reading, int count, struct error *err)
{
    return solo_run(reading->solo, reading->ids, reading->passage->length + count, SLICE_MAX_ROWS,
                    read_logits, reading, err);
}

void reading_pose(struct reading *reading, const struct probe *probe)
{
    int length = reading->passage->length;
    solo_rewind(reading->solo, length);
    memcpy(reading->ids + length, probe->ids, probe->count * sizeof(int32_t));
}

static int score(double *loss, struct reading *reading, int first, int end, struct error *err)
{
    TRY(reading_advance(reading, end - 1, err));
    for (int i = first; i < end; i++)
        *loss -= reading->logprobs[i];
    return *loss < FLT_MAX ? 0 : error_set(err, -EDOM, "the model's logits are not finite");
}

int reading_score_tail(double *loss, struct reading *reading, struct error *err)
{
    return score(loss, reading, 1, reading->passage->tail, err);
}

int reading_score_probe(double *loss, struct reading *reading, const struct probe *probe,
                        struct error *err)
{
    reading_pose(reading, probe);
    TRY(score(loss, reading, probe->asked, probe->count, err));
    return memcmp(reading->choices + probe->asked, probe->ids + probe->asked,
                  (probe->count - probe->asked) * sizeof(int32_t)) == 0;
}
