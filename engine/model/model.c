/* Builds a model: chooses its formats and kernels, lays out its memory and packs its weights. */
#include "engine/base/machine.h"
#include "engine/model/attention.h"
#include "engine/model/parts.h"

#include <strings.h>

static const char *const format_names[] = {
    [FORMAT_F32] = "f32", [FORMAT_INT8] = "int8", [FORMAT_INT4] = "int4"};

struct formats {
    enum format weights, kv;
};

static bool find_format(enum format *format, const char *name, enum format last)
{
    for (enum format candidate = 0; name && candidate <= last; candidate++) {
        if (strcasecmp(name, format_names[candidate]) == 0) {
            *format = candidate;
            return true;
        }
    }
    return !name;
}

static int choose_formats(struct formats *formats, const struct model_spec *spec,
                          const struct model_options *options, struct error *err)
{
    /* A key's bias can be hundreds of times the part that varies, which int8 would round away. */
    *formats = (struct formats){FORMAT_INT8, spec->decoder.qkv_bias ? FORMAT_F32 : FORMAT_INT8};
    if (!find_format(&formats->weights, options->weights, FORMAT_INT4))
        return error_set(err, -EINVAL, "weights must be int8, int4 or f32, not '%s'",
                         options->weights);
    if (!find_format(&formats->kv, options->kv, FORMAT_INT8))
        return error_set(err, -EINVAL, "kv must be int8 or f32, not '%s'", options->kv);
    return 0;
}

static int choose_kernels(const struct kernels **kernels, const char *name, struct error *err)
{
    *kernels = kernels_best();
    for (int level = 0; name; level++) {
        *kernels = kernels_level(level);
        if (!*kernels)
            return error_set(err, -EINVAL,
                             "kernels '%s' do not run on this processor; the best that do are %s",
                             name, kernels_best()->name);
        if (strcasecmp(name, (*kernels)->name) == 0)
            break;
    }
    return 0;
}

static size_t scratch_floats(const struct model_spec *spec)
{
    size_t floats = MIN_SCRATCH_FLOATS;
    size_t columns = (size_t)spec->largest_chunk * ROUND_UP(spec->compressor.width, BLOCK);
    const struct stack_spec *stacks[] = {&spec->decoder, &spec->compressor};
    for (size_t i = 0; i < COUNT_OF(stacks); i++) {
        const struct stack_spec *stack = stacks[i];
        columns = MAX(columns, (size_t)MAX(stack->width, stack->hidden));
        columns = MAX(columns, (size_t)stack->heads * ROUND_UP(stack->head_size, BLOCK));
        floats = MAX(floats, attention_scratch_floats(stack));
    }
    return ROUND_UP(MAX(floats, pack_scratch_floats(columns)), BLOCK);
}

static void place(struct model *model, struct formats formats)
{
    const struct model_spec *spec = model->info.spec;
    struct arena *arena = &model->arena;
    struct stack_weights *stack = &model->stack;
    stack_place(stack, arena, &spec->decoder, formats.weights);
    /* Errors in the output layer reach the logits undiluted, so it never goes below int8. */
    matrix_place(&model->output, arena, MIN(formats.weights, FORMAT_INT8), stack->blocks,
                 DIV_UP(model->info.vocabulary, BLOCK), 1);
    model->info.step_bytes = arena->used;
    if (stack->layers) {
        stack->layers[spec->decoder.layers - 1].down.next = &model->output;
        model->output.next = &stack->layers[0].qkv;
    }
    if (spec->summarises)
        compressor_place(&model->compressor, arena, &model->compute, spec, formats.weights,
                         formats.kv);

    int lists = spec->decoder.layers * spec->decoder.kv_heads;
    model->cache = cache_shape(formats.kv, stack->head_blocks, lists);
    ARENA_PLACE(arena, model->predictor.weights, (size_t)lists * stack->blocks * BLOCK);
    ARENA_PLACE(arena, model->predictor.biases, lists);
    ARENA_PLACE(arena, model->choices, lists);
    pass_place(&model->pass, arena, &model->compute, stack, &model->cache);
    model->pass.predictor = &model->predictor;
    model->pass.exit = &model->exit;
    model->compute.scratch_floats = scratch_floats(spec);
    ARENA_PLACE(arena, model->compute.scratch,
                model->compute.scratch_floats * pool_threads(model->compute.pool));
    ARENA_PLACE(arena, model->logits, (size_t)LOGIT_ROWS * model->output.groups * BLOCK);
}

int model_pack(struct model *model, struct error *err)
{
    const struct checkpoint *checkpoint = model->checkpoint;
    model->embedding = checkpoint_tensor(checkpoint, STACK_DECODER, 0, WEIGHT_EMBEDDING);
    model->first_summary = checkpoint_tensor(checkpoint, STACK_DECODER, 0, WEIGHT_FIRST_SUMMARY);
    model->separator = checkpoint_tensor(checkpoint, STACK_DECODER, 0, WEIGHT_SEPARATOR);
    struct source output = {
        .tensor = checkpoint_tensor(checkpoint, STACK_DECODER, 0, WEIGHT_OUTPUT),
        .row_count = model->info.vocabulary,
    };
    TRY(stack_load(&model->stack, checkpoint, STACK_DECODER, &model->compute, err));
    TRY(pack_matrix(&model->output, &output, &model->compute, err));
    return model->info.spec->summarises ? compressor_load(&model->compressor, checkpoint, err) : 0;
}

static void describe(struct model *model, struct formats formats)
{
    struct model_info *info = &model->info;
    const struct stack_spec *decoder = &info->spec->decoder, *compressor = &info->spec->compressor;
    info->weights = format_names[formats.weights];
    info->kv = format_names[formats.kv];
    info->kernels = model->compute.kernels->name;
    info->resident_bytes = model->arena.used;
    info->page_bytes = model->cache.page_bytes;
    info->multiply_adds = (struct work){
        .rows = decoder->layers * stack_multiply_adds(decoder),
        .compressor_rows = compressor->layers * stack_multiply_adds(compressor) +
                           (double)compressor->width * decoder->width,
        .logit_rows = (double)info->vocabulary * decoder->width,
        .attended = 2.0 * decoder->layers * decoder->heads * decoder->head_size,
    };
}

int model_open(struct model **out, const struct checkpoint *checkpoint,
               const struct model_options *options, struct pool *pool, struct error *err)
{
    const struct model_spec *spec = checkpoint_spec(checkpoint);
    if (options->vocabulary > spec->vocabulary)
        return error_set(err, -EINVAL, "the tokenizer has %d tokens, but the weights only %d",
                         options->vocabulary, spec->vocabulary);
    CLEANUP(model_close) struct model *model = calloc(1, sizeof *model);
    if (!model)
        return error_memory(err);
    struct formats formats;
    TRY(choose_formats(&formats, spec, options, err));
    TRY(choose_kernels(&model->compute.kernels, options->kernels, err));
    model->checkpoint = checkpoint;
    model->compute.pool = pool;
    model->info.spec = spec;
    model->info.vocabulary = options->vocabulary ?: spec->vocabulary;

    place(model, formats);
    if (model->arena.used > machine_memory())
        return error_set(err, -ENOMEM, "the weights take %zu MB as %s, and there are only %zu MB",
                         model->arena.used / 1000000, format_names[formats.weights],
                         machine_memory() / 1000000);
    TRY(arena_map(&model->arena, err));
    place(model, formats);
    TRY(model_pack(model, err));
    describe(model, formats);
    *out = TAKE(model);
    return 0;
}

void model_close(struct model *model)
{
    if (!model)
        return;
    arena_release(&model->page_arena);
    arena_release(&model->exit.arena);
    arena_release(&model->arena);
    free(model);
}

const struct model_info *model_info(const struct model *model)
{
    return &model->info;
}

const struct kernels *model_kernels(const struct model *model)
{
    return model->compute.kernels;
}

int model_reserve_pages(struct model *model, int count, struct error *err)
{
    arena_release(&model->page_arena);
    model->page_arena.used = count * model->cache.page_bytes;
    TRY(arena_map(&model->page_arena, err));
    model->cache.pages = model->page_arena.base;
    return 0;
}

struct lists *model_new_lists(const struct model *model, const struct layout *layout, int end)
{
    bool folds = layout_kept_pages(layout, end) > 0;
    return lists_new(model->cache.lists, folds ? end : 0);
}

struct predictor model_predictor(struct model *model)
{
    return model->predictor;
}

void model_trace(struct model *model, const struct tracer *tracer)
{
    model->pass.tracer = tracer;
}

int model_set_exit(struct model *model, const struct exit_map *map, struct error *err)
{
    struct model_info *info = &model->info;
    info->can_exit = false;
    arena_release(&model->exit.arena);
    if (map) {
        TRY(exit_pack(&model->exit, map, &model->pass, err));
        info->can_exit = true;
        info->multiply_adds.exited_rows = map->layer * stack_multiply_adds(model->stack.spec) +
                                          (double)map->inputs * map->outputs;
    }
    info->resident_bytes = model->arena.used + model->exit.arena.used;
    return 0;
}
