/* Shares the range of a product's inputs between activations and weights, as SmoothQuant does.
 *
 * Rounding errs in proportion to a block's norm, which a few large channels dominate. Dividing such
 * a channel by the square root of its size, and multiplying its weights by the same, leaves the
 * product unchanged and shrinks both errors. The division goes into the gain or the weights that
 * make the channel, so it costs nothing at run time. */
#include "engine/model/parts.h"
#include "engine/model/solo.h"

#include <math.h>
#include <string.h>

/* A short text may hardly use a channel, or happen on a rare peak; these bound what that can do. */
#define ENERGY_FLOOR 0.1F
#define LARGEST_SCALE 16.0F

static void place(struct model *model, struct arena *arena)
{
    for (int i = 0; i < model->stack.spec->layers; i++) {
        struct layer *layer = &model->stack.layers[i];
        struct matrix *matrices[] = {&layer->qkv, &layer->gate_up, &layer->down};
        for (size_t j = 0; j < COUNT_OF(matrices); j++)
            ARENA_PLACE(arena, matrices[j]->balance, (size_t)matrices[j]->blocks * BLOCK);
    }
    ARENA_PLACE(arena, model->output.balance, (size_t)model->output.blocks * BLOCK);
}

/* Without a reader there would be no product with the output layer. */
static void ignore_logits(void *context, const struct slice *slice, int position, float *logits,
                          int worker)
{
    (void)context, (void)slice, (void)position, (void)logits, (void)worker;
}

static int measure(struct model *model, const struct arena *energies, const int32_t *tokens,
                   int count, struct error *err)
{
    struct layout layout = {.chunk_size = 1, .prompt_tokens = count, .scores_prompt = true};
    CLEANUP(solo_close) struct solo *solo = NULL;
    TRY(solo_open(&solo, model, &layout, count, err));
    /* A text's first tokens have activations thousands of times the others'. */
    TRY(solo_run(solo, tokens, MIN(SINK_TOKENS, count), SLICE_MAX_ROWS, NULL, NULL, err));
    memset(energies->base, 0, energies->used);
    return solo_run(solo, tokens, count, SLICE_MAX_ROWS, ignore_logits, NULL, err);
}

static void energies_to_scales(const struct matrix *matrix, int inputs)
{
    float *energy = matrix->balance;
    double log_sum = 0;
    for (int i = 0; i < inputs; i++)
        log_sum += logf(energy[i] + 1e-30F);
    float typical = (float)exp(log_sum / inputs);
    for (int i = 0; i < matrix->blocks * BLOCK; i++)
        energy[i] = fminf(sqrtf(sqrtf(energy[i] / typical + ENERGY_FLOOR)), LARGEST_SCALE);
}

static void divide(float *x, const float *scales, int blocks)
{
    for (int i = 0; i < blocks * BLOCK; i++)
        x[i] /= scales[i];
}

static int repack(struct model *model, struct error *err)
{
    const struct stack_weights *stack = &model->stack;
    const struct layer *end = stack->layers + stack->spec->layers;
    for (const struct layer *layer = stack->layers; layer < end; layer++) {
        energies_to_scales(&layer->qkv, stack->spec->width);
        energies_to_scales(&layer->gate_up, stack->spec->width);
        energies_to_scales(&layer->down, stack->spec->hidden);
    }
    energies_to_scales(&model->output, stack->spec->width);
    TRY(model_pack(model, err));
    for (const struct layer *layer = stack->layers; layer < end; layer++) {
        divide(layer->attention_norm, layer->qkv.balance, stack->blocks);
        divide(layer->mlp_norm, layer->gate_up.balance, stack->blocks);
        for (int block = 0; block < stack->hidden_blocks; block++) {
            float *up_scales = (float *)matrix_panel(&layer->gate_up, 2 * block + 1);
            divide(up_scales, layer->down.balance + (size_t)block * BLOCK, 1);
        }
    }
    divide(stack->final_norm, model->output.balance, stack->blocks);
    return 0;
}

int model_balance(struct model *model, const int32_t *tokens, int count, struct error *err)
{
    /* A CAT's summaries and tokens would want different scales. */
    if (model->stack.format == FORMAT_F32 || model->info.spec->summarises)
        return 0;
    CLEANUP(arena_release) struct arena arena = {0};
    place(model, &arena);
    TRY(arena_map(&arena, err));
    place(model, &arena);
    int status = measure(model, &arena, tokens, count, err);
    if (status == 0)
        status = repack(model, err);
    place(model, &(struct arena){0}); /* forgets the pointers */
    return status ?: model_reserve_pages(model, 0, err);
}
