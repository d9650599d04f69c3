#include "engine/adapt/labels.h"

#include "engine/kernels/kernels.h"
#include "engine/model/solo.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum { SLICE_ROWS = 128 };

_Static_assert(SAMPLE_TEXT % SLICE_ROWS == 0, "a slice is all text, or has none");
_Static_assert(SAMPLE_CAPACITY % BLOCK == 0, "rows of attention weights are whole blocks");

void labeller_place(struct labeller *labeller, struct arena *arena, const struct loaded *loaded)
{
    const struct stack_spec *spec = &checkpoint_spec(loaded->checkpoint)->decoder;
    size_t width = ROUND_UP((size_t)spec->width, BLOCK), layers = spec->layers;
    size_t head = ROUND_UP((size_t)spec->head_size, BLOCK), heads = layers * spec->heads;
    *labeller = (struct labeller){.loaded = loaded, .spec = spec, .width = width, .head = head};
    labeller->scratch_floats =
        (size_t)SLICE_ROWS * MAX((size_t)SAMPLE_CAPACITY, head * spec->heads);
    ARENA_PLACE(arena, labeller->inputs, layers * SAMPLE_TEXT * width);
    ARENA_PLACE(arena, labeller->labels, layers * SAMPLE_TEXT * spec->kv_heads);
    ARENA_PLACE(arena, labeller->tracer.heads,
                head * (spec->heads + 2 * spec->kv_heads) * SLICE_ROWS);
    ARENA_PLACE(arena, labeller->output_grams, heads * head * head);
    ARENA_PLACE(arena, labeller->keys, layers * spec->kv_heads * SAMPLE_CAPACITY * head);
    ARENA_PLACE(arena, labeller->written, heads * SAMPLE_TEXT);
    ARENA_PLACE(arena, labeller->received, heads * SAMPLE_TEXT);
    ARENA_PLACE(arena, labeller->scratch, labeller->scratch_floats * pool_threads(loaded->pool));
}

static size_t head_index(const struct labeller *labeller, int layer, int head)
{
    return (size_t)layer * labeller->spec->heads + head;
}

static float *output_gram(const struct labeller *labeller, int layer, int head)
{
    return labeller->output_grams +
           head_index(labeller, layer, head) * labeller->head * labeller->head;
}

static int sum_output_grams(void *context, int layer, int worker, struct error *err)
{
    const struct labeller *labeller = context;
    const struct tensor *output = checkpoint_tensor(labeller->loaded->checkpoint, STACK_DECODER,
                                                    layer, WEIGHT_ATTENTION_OUTPUT);
    float *rows = labeller->scratch + worker * labeller->scratch_floats;
    int size = labeller->spec->head_size;
    for (int first = 0; first < output->rows; first += SLICE_ROWS) {
        int count = MIN(SLICE_ROWS, output->rows - first);
        TRY(tensor_read(rows, output, first, count, err));
        for (int head = 0; head < labeller->spec->heads; head++) {
            const float *columns = rows + (size_t)head * size;
            cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, size, size, count, 1, columns,
                        output->columns, columns, output->columns, 1,
                        output_gram(labeller, layer, head), (int)labeller->head);
        }
    }
    return 0;
}

int labeller_load(struct labeller *labeller, struct error *err)
{
    return pool_try(labeller->loaded->pool, labeller->spec->layers, sum_output_grams, labeller,
                    err);
}

static const float *traced_head(const struct labeller *labeller, int head)
{
    return labeller->tracer.heads + labeller->head * head * labeller->rows;
}

static float *layer_keys(const struct labeller *labeller, int kv_head)
{
    size_t list = (size_t)labeller->layer * labeller->spec->kv_heads + kv_head;
    return labeller->keys + list * SAMPLE_CAPACITY * labeller->head;
}

static int kv_head_of(const struct stack_spec *spec, int head)
{
    return head / (spec->heads / spec->kv_heads);
}

static void measure_values(void *context, int head, int worker)
{
    const struct labeller *labeller = context;
    const struct stack_spec *spec = labeller->spec;
    int size = (int)labeller->head;
    const float *value =
        traced_head(labeller, spec->heads + spec->kv_heads + kv_head_of(spec, head));
    float *product = labeller->scratch + worker * labeller->scratch_floats;
    float *written = labeller->written + head_index(labeller, labeller->layer, head) * SAMPLE_TEXT;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, labeller->rows, size, size, 1, value,
                size, output_gram(labeller, labeller->layer, head), size, 0, product, size);
    for (int row = 0; row < labeller->rows; row++, value += size, product += size)
        written[labeller->position + row] = sqrtf(fabsf(cblas_sdot(size, value, 1, product, 1)));
}

static void keep_larger(float *restrict most, const float *restrict weights, float scale)
{
    for (int i = 0; i < SAMPLE_TEXT; i++)
        most[i] = MAX(most[i], weights[i] * scale);
}

static void measure_attention(void *context, int head, int worker)
{
    const struct labeller *labeller = context;
    const struct kernels *kernels = kernels_best();
    int size = (int)labeller->head, end = labeller->position + labeller->rows;
    float *scores = labeller->scratch + worker * labeller->scratch_floats;
    float *received =
        labeller->received + head_index(labeller, labeller->layer, head) * SAMPLE_TEXT;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, labeller->rows, end, size, 1,
                traced_head(labeller, head), size,
                layer_keys(labeller, kv_head_of(labeller->spec, head)), size, 0, scores,
                SAMPLE_CAPACITY);
    for (int row = 0; row < labeller->rows; row++, scores += SAMPLE_CAPACITY) {
        int seen = labeller->position + row + 1, blocks = DIV_UP(seen, BLOCK);
        if (seen <= labeller->sample->repeat_start)
            continue;
        for (int i = seen; i < blocks * BLOCK; i++)
            scores[i] = -INFINITY;
        alignas(64) float maxima[SAMPLE_CAPACITY / BLOCK];
        float most = kernels->block_maxima(maxima, scores, blocks);
        float sum = kernels->exponentiate(scores, blocks, most, (float)M_LN2);
        const float *residual = labeller->residuals + row * labeller->width;
        float norm = sqrtf(kernels->dot(residual, residual, (int)(labeller->width / BLOCK)));
        keep_larger(received, scores, 1 / (sum * MAX(norm, 1e-12F)));
    }
}

static void observe_layer(void *context, int layer, const float *residuals, int rows)
{
    struct labeller *labeller = context;
    const struct stack_spec *spec = labeller->spec;
    labeller->layer = layer;
    labeller->rows = rows;
    labeller->residuals = residuals;
    for (int head = 0; head < spec->kv_heads; head++)
        memcpy(layer_keys(labeller, head) + labeller->position * labeller->head,
               traced_head(labeller, spec->heads + head), sizeof(float) * rows * labeller->head);
    bool in_text = labeller->position < SAMPLE_TEXT;
    for (int row = 0; in_text && row < rows; row++) {
        size_t token = (size_t)layer * SAMPLE_TEXT + labeller->position + row;
        kernels_best()->normalise(labeller->inputs + token * labeller->width,
                                  residuals + row * labeller->width, NULL, spec->width,
                                  spec->norm_epsilon);
    }
    pool_run(labeller->loaded->pool, spec->heads, in_text ? measure_values : measure_attention,
             labeller);
    if (layer == spec->layers - 1)
        labeller->position += rows;
}

static void finish_labels(struct labeller *labeller)
{
    const struct stack_spec *spec = labeller->spec;
    int group = spec->heads / spec->kv_heads;
    float *label = labeller->labels;
    for (int layer = 0; layer < spec->layers; layer++) {
        for (int token = 0; token < SAMPLE_TEXT; token++) {
            for (int first = 0; first < spec->heads; first += group) {
                float most = 1e-12F;
                for (int head = first; head < first + group; head++) {
                    size_t at = head_index(labeller, layer, head) * SAMPLE_TEXT + token;
                    most = MAX(most, labeller->received[at] * labeller->written[at]);
                }
                *label++ = logf(most);
            }
        }
    }
}

int labeller_run(struct labeller *labeller, const struct sample *sample, struct error *err)
{
    labeller->sample = sample;
    labeller->position = 0;
    labeller->tracer.layer = observe_layer;
    labeller->tracer.context = labeller;
    memset(labeller->received, 0,
           sizeof(float) * head_index(labeller, labeller->spec->layers, 0) * SAMPLE_TEXT);
    TRY(solo_trace(labeller->loaded->model, &labeller->tracer, sample->tokens, sample->end,
                   SLICE_ROWS, err));
    finish_labels(labeller);
    return 0;
}
