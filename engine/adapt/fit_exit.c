/* Below some layer, which differs by model, an exit ruins the model's power to quote its context.
 * So a candidate is judged by the loss on held-out repeats whose text has exited, and the lowest
 * one that passes is found by bisection. */
#include "engine/adapt/fit.h"

#include "engine/adapt/ridge.h"
#include "engine/kernels/kernels.h"
#include "engine/model/solo.h"

#include <math.h>
#include <string.h>

enum {
    HELD_OUT = 4,
    SLICE_ROWS = 192,
    TRIAL_CHUNK_SIZE = 2,
    TRIAL_PROMPT = SAMPLE_TEXT + SPAN_TOKENS, /* so that exactly the text is old */
    CANDIDATES = 8,                           /* evenly spaced over the upper half of the layers */
    MARGIN = 1,                               /* in candidates */
};

/* In nats a token. A model that repeats worse than this says nothing about its exits. */
#define WORST_USABLE_LOSS 1.0
#define TOLERATED_LOSS 0.03

struct fit {
    const struct loaded *loaded;
    const struct stack_spec *spec;
    struct exit_map map;
    struct ridge ridge;
    struct tracer tracer;
    float *features, *targets, *unit; /* by token of the text */
    int position;
};

static void place(struct fit *fit, struct arena *arena)
{
    size_t head = ROUND_UP((size_t)fit->spec->head_size, BLOCK);
    ridge_place(&fit->ridge, arena, fit->map.inputs, fit->map.outputs);
    fit->map.weights = fit->ridge.cross;
    ARENA_PLACE(arena, fit->map.biases, fit->map.outputs);
    ARENA_PLACE(arena, fit->features, (size_t)SAMPLE_TEXT * fit->map.inputs);
    ARENA_PLACE(arena, fit->targets, (size_t)SAMPLE_TEXT * fit->map.outputs);
    ARENA_PLACE(arena, fit->unit, fit->map.inputs / 2);
    ARENA_PLACE(arena, fit->tracer.heads,
                head * (fit->spec->heads + 2 * fit->spec->kv_heads) * SLICE_ROWS);
}

static void note_targets(const struct fit *fit, int layer, int row, int rows)
{
    const struct stack_spec *spec = fit->spec;
    struct predictor predictor = model_predictor(fit->loaded->model);
    size_t size = ROUND_UP((size_t)spec->head_size, BLOCK), width = fit->map.inputs / 2;
    size_t lists_below = (size_t)(layer - fit->map.layer) * spec->kv_heads;
    float *targets = fit->targets + (size_t)(fit->position + row) * fit->map.outputs;
    for (size_t head = 0; head < 2 * (size_t)spec->kv_heads; head++)
        memcpy(targets + (2 * lists_below + head) * size,
               fit->tracer.heads + ((spec->heads + head) * rows + row) * size,
               size * sizeof(float));
    for (int head = 0; head < spec->kv_heads; head++) {
        size_t list = (size_t)layer * spec->kv_heads + head;
        targets[fit->map.first_score + lists_below + head] =
            kernels_best()->dot(fit->unit, predictor.weights + list * width, (int)(width / BLOCK)) +
            predictor.biases[list];
    }
}

static void observe_layer(void *context, int layer, const float *inputs, int rows)
{
    struct fit *fit = context;
    size_t width = fit->map.inputs / 2;
    for (int row = 0; row < rows && (layer == 0 || layer >= fit->map.layer); row++) {
        float *features = fit->features + (size_t)(fit->position + row) * fit->map.inputs;
        kernels_best()->normalise(fit->unit, inputs + row * width, NULL, fit->spec->width,
                                  fit->spec->norm_epsilon);
        if (layer == 0 || layer == fit->map.layer)
            memcpy(layer ? features : features + width, fit->unit, width * sizeof(float));
        if (layer)
            note_targets(fit, layer, row, rows);
    }
    if (layer == fit->spec->layers - 1)
        fit->position += rows;
}

static int add_sample(struct fit *fit, const struct sample *sample, struct error *err)
{
    fit->position = 0;
    TRY(solo_trace(fit->loaded->model, &fit->tracer, sample->tokens, SAMPLE_TEXT, SLICE_ROWS, err));
    ridge_add(&fit->ridge, fit->features + (size_t)SINK_TOKENS * fit->map.inputs,
              fit->targets + (size_t)SINK_TOKENS * fit->map.outputs, SAMPLE_TEXT - SINK_TOKENS,
              fit->loaded->pool);
    return 0;
}

int fit_exit(struct exit_map *map, struct arena *arena, const struct loaded *loaded, int layer,
             const struct sample *samples, int count, struct error *err)
{
    const struct stack_spec *spec = &checkpoint_spec(loaded->checkpoint)->decoder;
    struct fit fit = {.loaded = loaded, .spec = spec, .map = exit_map_shape(spec, layer)};
    fit.tracer = (struct tracer){.bare = true, .layer = observe_layer, .context = &fit};
    place(&fit, arena);
    TRY(arena_map(arena, err));
    place(&fit, arena);
    for (int i = 0; i < count; i++)
        TRY(add_sample(&fit, &samples[i], err));
    *map = fit.map;
    return ridge_solve(&fit.ridge, map->biases, loaded->pool, err);
}

struct losses {
    const struct model_info *info;
    float by_position[SAMPLE_CAPACITY];
};

static void note_loss(void *context, const struct slice *slice, int position, float *logits,
                      int worker)
{
    (void)worker;
    struct losses *losses = context;
    float sum = kernels_best()->exponentiate(logits, DIV_UP(losses->info->vocabulary, BLOCK),
                                             logits[slice->tokens[position + 1]], 1);
    losses->by_position[position] = fminf(logf(sum), 20);
}

static int measure_loss(double *loss, const struct loaded *loaded, const struct sample *samples,
                        struct error *err)
{
    struct losses losses = {.info = model_info(loaded->model)};
    struct layout layout = loaded_layout(loaded, TRIAL_CHUNK_SIZE, TRIAL_PROMPT, false);
    *loss = 0;
    for (const struct sample *sample = samples; sample < samples + HELD_OUT; sample++) {
        CLEANUP(solo_close) struct solo *solo = NULL;
        TRY(solo_open(&solo, loaded->model, &layout, sample->end, err));
        TRY(solo_run(solo, sample->tokens, sample->end - 1, SLICE_ROWS, note_loss, &losses, err));
        for (int i = TRIAL_PROMPT; i < sample->end - 1; i++)
            *loss += losses.by_position[i] / (double)(HELD_OUT * (sample->end - 1 - TRIAL_PROMPT));
    }
    return 0;
}

static int try_exit(double *loss, const struct loaded *loaded, int layer,
                    const struct sample *samples, struct error *err)
{
    CLEANUP(arena_release) struct arena arena = {0};
    struct exit_map map;
    TRY(fit_exit(&map, &arena, loaded, layer, samples + HELD_OUT, SAMPLE_COUNT - HELD_OUT, err));
    TRY(model_set_exit(loaded->model, &map, err));
    TRY(measure_loss(loss, loaded, samples, err));
    return model_set_exit(loaded->model, NULL, err);
}

/* Candidate 0 is no exit. */
static int candidate_layer(int layers, int candidate)
{
    return layers - layers * candidate / (2 * CANDIDATES);
}

int fit_exit_layer(const struct loaded *loaded, const struct sample samples[SAMPLE_COUNT],
                   const struct reporter *reporter, struct error *err)
{
    static const char task[] = "choosing the exit layer";
    int layers = checkpoint_spec(loaded->checkpoint)->decoder.layers, passed = 0;
    int rounds = __builtin_ctz(CANDIDATES);
    double whole_loss, loss;
    TRY(measure_loss(&whole_loss, loaded, samples, err));
    for (int round = 0, stride = CANDIDATES / 2; stride && whole_loss < WORST_USABLE_LOSS;
         stride /= 2) {
        report_progress(reporter, task, round++, rounds);
        int layer = candidate_layer(layers, passed + stride);
        if (layer == layers)
            break;
        TRY(try_exit(&loss, loaded, layer, samples, err));
        passed += loss <= whole_loss + TOLERATED_LOSS ? stride : 0;
    }
    report_progress(reporter, task, rounds, rounds);
    int layer = candidate_layer(layers, MAX(passed - MARGIN, 0));
    return layer < layers ? layer : 0;
}

int fit_check_exit_layer(const struct loaded *loaded, int layer,
                         const struct sample samples[SAMPLE_COUNT], struct error *err)
{
    double whole_loss, loss;
    TRY(measure_loss(&whole_loss, loaded, samples, err));
    if (whole_loss >= WORST_USABLE_LOSS)
        return error_set(err, -EINVAL,
                         "the model repeats text too badly to tell if an exit is safe");
    TRY(try_exit(&loss, loaded, layer, samples, err));
    if (loss > whole_loss + TOLERATED_LOSS)
        return error_set(err, -EINVAL,
                         "an exit after %d layers is not safe: it raises the loss on repeated text "
                         "by %.3f nats a token, and the limit is %g",
                         layer, loss - whole_loss, TOLERATED_LOSS);
    return layer;
}
