#include "engine/train/shape.h"

#include "engine/base/clock.h"
#include "engine/base/macros.h"
#include "engine/train/ops.h"

#include <cblas.h>
#include <math.h>

enum {
    HEAD_SIZE = 64,
    DEFAULT_CONTEXT = 1024,
    DEFAULT_CHUNK_SIZES = 4 + 8 + 16 + 32, /* a set of powers of two is their sum */
    TOKENS_PER_WEIGHT = 8,                 /* with fewer, the next smaller model does better */
};

static const struct rung {
    int width, layers, vocabulary;
} ladder[] = {
    {64, 2, 512},   {128, 2, 1024}, {128, 4, 2048},   {192, 4, 4096},    {256, 4, 4096},
    {384, 6, 8192}, {512, 8, 8192}, {768, 12, 16384}, {1024, 12, 32768},
};

double shape_affordable_work(double seconds, int threads)
{
    enum { SIDE = 256, TRIALS = 16 };
    const double share_of_peak = 0.6;
    static float x[SIDE * SIDE], out[SIDE * SIDE];
    openblas_set_num_threads(1);
    double best = INFINITY;
    for (int i = 0; i < TRIALS; i++) {
        double start = clock_now();
        linear_forward(out, STORE, x, x, linear_shape(SIDE, SIDE, SIDE));
        best = fmin(best, clock_now() - start);
    }
    return share_of_peak * 2 * SIDE * SIDE * SIDE / best * seconds * threads;
}

/* The weights that multiply a token, the compressor's few aside. */
static double active_weights(const struct rung *rung)
{
    return rung->width * (12.0 * rung->width * rung->layers + rung->vocabulary);
}

/* A weight costs six operations a token. More weights than bytes of text would only memorise it. */
static bool fits(const struct rung *rung, const struct train_shape *asked, double work,
                 double text_bytes)
{
    double weights = active_weights(rung);
    return asked->width
               ? rung->width <= asked->width
               : 6 * weights * TOKENS_PER_WEIGHT * weights <= work && weights <= text_bytes;
}

static int make_stack(struct stack_spec *stack, int width, int layers, int hidden,
                      struct error *err)
{
    if (width % BLOCK || hidden % BLOCK)
        return error_set(err, -EINVAL, "widths must be multiples of %d, and %d is not", BLOCK,
                         width % BLOCK ? width : hidden);
    *stack = (struct stack_spec){
        .width = width,
        .layers = layers,
        .heads = width / HEAD_SIZE,
        .kv_heads = width / HEAD_SIZE,
        .head_size = HEAD_SIZE,
        .hidden = hidden ?: ROUND_UP(8 * width / 3, BLOCK),
        .qk_norm = true,
    };
    return 0;
}

/* Returns the set, which is empty if none was asked for. */
static int chunk_size_set(const struct train_shape *shape, struct error *err)
{
    int set = 0;
    for (int i = 0; i < shape->chunk_size_count; i++) {
        int size = shape->chunk_sizes[i];
        if (__builtin_popcount(size) != 1 || size < 1 || size > MAX_CHUNK_SIZE)
            return error_set(err, -EINVAL, "a chunk size is a power of two up to %d, and %d is not",
                             MAX_CHUNK_SIZE, size);
        set |= size;
    }
    return set;
}

/* The authors' proportions: half the decoder's width and a quarter of its layers. */
static int choose_compressor(struct model_spec *spec, const struct train_shape *asked,
                             struct error *err)
{
    int sizes = chunk_size_set(asked, err);
    TRY(sizes);
    for (int left = sizes ?: DEFAULT_CHUNK_SIZES; left; left &= left - 1)
        spec->largest_chunk = spec->chunk_sizes[spec->chunk_size_count++] = left & -left;
    if (spec->context <= spec->largest_chunk)
        return error_set(err, -EINVAL, "a context of %d holds no summary at chunk size %d",
                         spec->context, spec->largest_chunk);
    int layers = asked->compressor_layers == TRAIN_UNSET ? DIV_UP(spec->decoder.layers, 4)
                                                         : asked->compressor_layers;
    return make_stack(&spec->compressor,
                      asked->compressor_width ?: ROUND_UP(spec->decoder.width / 2, BLOCK), layers,
                      asked->compressor_hidden, err);
}

int shape_choose(struct model_spec *spec, const struct train_shape *asked, double work,
                 double text_bytes, struct error *err)
{
    const struct rung *rung = ladder;
    while (rung + 1 < ladder + COUNT_OF(ladder) && fits(rung + 1, asked, work, text_bytes))
        rung++;
    *spec = (struct model_spec){
        .summarises = !asked->dense,
        .vocabulary = asked->vocabulary ?: rung->vocabulary,
        .context = asked->context ?: DEFAULT_CONTEXT,
    };
    TRY(make_stack(&spec->decoder, asked->width ?: rung->width, asked->layers ?: rung->layers,
                   asked->hidden, err));
    if (spec->summarises)
        TRY(choose_compressor(spec, asked, err));
    return spec_complete_cat(spec, err);
}

struct train_shape shape_of(const struct model_spec *spec)
{
    static const int uncompressed[] = {1};
    return (struct train_shape){
        .width = spec->decoder.width,
        .layers = spec->decoder.layers,
        .hidden = spec->decoder.hidden,
        .compressor_width = spec->compressor.width,
        .compressor_hidden = spec->compressor.hidden,
        .compressor_layers = spec->compressor.layers,
        .vocabulary = spec->vocabulary,
        .context = spec->context,
        .chunk_sizes = spec->summarises ? spec->chunk_sizes : uncompressed,
        .chunk_size_count = spec->summarises ? spec->chunk_size_count : 1,
        .dense = !spec->summarises,
    };
}

int shape_check(const struct model_spec *spec, const struct train_shape *asked, struct error *err)
{
    struct train_shape has = shape_of(spec);
    if (asked->dense && !has.dense)
        return error_set(err, -EINVAL, "its model is not dense");
    const struct {
        const char *name;
        int asked, has, unset;
    } sizes[] = {
        {"width", asked->width, has.width, 0},
        {"number of layers", asked->layers, has.layers, 0},
        {"MLP width", asked->hidden, has.hidden, 0},
        {"compressor's width", asked->compressor_width, has.compressor_width, 0},
        {"compressor's MLP width", asked->compressor_hidden, has.compressor_hidden, 0},
        {"number of compressor layers", asked->compressor_layers, has.compressor_layers,
         TRAIN_UNSET},
        {"context", asked->context, has.context, 0},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (sizes[i].asked != sizes[i].unset && sizes[i].asked != sizes[i].has)
            return error_set(err, -EINVAL, "its %s is %d, not %d", sizes[i].name, sizes[i].has,
                             sizes[i].asked);
    int set = chunk_size_set(asked, err);
    TRY(set);
    if (set && set != chunk_size_set(&has, err))
        return error_set(err, -EINVAL, "it has other chunk sizes");
    return 0;
}
