#include "engine/adapt/fit.h"

#include "engine/adapt/labels.h"
#include "engine/adapt/ridge.h"

#include <string.h>

struct fit {
    struct labeller labeller;
    struct ridge *ridges; /* one a layer */
    struct predictor predictor;
};

static void place(struct fit *fit, struct arena *arena, const struct loaded *loaded)
{
    labeller_place(&fit->labeller, arena, loaded);
    const struct stack_spec *spec = fit->labeller.spec;
    ARENA_PLACE(arena, fit->ridges, spec->layers);
    for (int layer = 0; layer < spec->layers; layer++) {
        struct ridge measured;
        ridge_place(fit->ridges ? &fit->ridges[layer] : &measured, arena, (int)fit->labeller.width,
                    spec->kv_heads);
    }
}

/* The sinks always stay, and are so unlike other tokens that they would bend the fit. */
static void add_layer(void *context, int layer, int worker)
{
    (void)worker;
    const struct fit *fit = context;
    const struct labeller *labeller = &fit->labeller;
    size_t first = (size_t)layer * SAMPLE_TEXT + SINK_TOKENS;
    ridge_add(&fit->ridges[layer], labeller->inputs + first * labeller->width,
              labeller->labels + first * labeller->spec->kv_heads, SAMPLE_TEXT - SINK_TOKENS, NULL);
}

static int solve_layer(void *context, int layer, int worker, struct error *err)
{
    (void)worker;
    const struct fit *fit = context;
    struct ridge *ridge = &fit->ridges[layer];
    size_t list = (size_t)layer * ridge->outputs;
    TRY(ridge_solve(ridge, fit->predictor.biases + list, NULL, err));
    memcpy(fit->predictor.weights + list * ridge->inputs, ridge->cross,
           sizeof(float) * ridge->outputs * ridge->inputs);
    return 0;
}

int fit_predictor(const struct loaded *loaded, const struct sample samples[SAMPLE_COUNT],
                  const struct reporter *reporter, struct error *err)
{
    CLEANUP(arena_release) struct arena arena = {0};
    struct fit fit = {.predictor = model_predictor(loaded->model)};
    place(&fit, &arena, loaded);
    TRY(arena_map(&arena, err));
    place(&fit, &arena, loaded);

    int layers = fit.labeller.spec->layers;
    TRY(labeller_load(&fit.labeller, err));
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        report_progress(reporter, "fitting chunk compression", i, SAMPLE_COUNT);
        TRY(labeller_run(&fit.labeller, &samples[i], err));
        pool_run(loaded->pool, layers, add_layer, &fit);
    }
    TRY(pool_try(loaded->pool, layers, solve_layer, &fit, err));
    report_progress(reporter, "fitting chunk compression", SAMPLE_COUNT, SAMPLE_COUNT);
    return 0;
}
