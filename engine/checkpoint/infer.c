/* One tensor gives each size. The loader then checks all of them against the result. */
#include "engine/checkpoint/infer.h"

/* What the authors' scripts fix and the tensors do not show. */
enum { DEFAULT_HEAD_SIZE = 64, DENSE_CONTEXT = 4096, SMALLEST_TRAINED_CHUNK = 4 };

static int find(const struct tensor **tensor, const struct tensor_set *set, enum stack stack,
                int layer, enum weight weight, struct error *err)
{
    static const struct model_spec naming = {.family = "cat"};
    char name[64] = "";
    spec_weight_name(name, &naming, stack, layer, weight);
    *tensor = tensor_set_find(set, name);
    return *tensor ? 0 : error_set(err, -EINVAL, "tensor %s is missing", name);
}

static const struct tensor *optional(const struct tensor_set *set, enum stack stack, int layer,
                                     enum weight weight)
{
    const struct tensor *tensor;
    struct error ignored;
    return find(&tensor, set, stack, layer, weight, &ignored) < 0 ? NULL : tensor;
}

bool infer_applies(const struct tensor_set *set)
{
    return optional(set, STACK_DECODER, 0, WEIGHT_EMBEDDING);
}

static int infer_stack(struct stack_spec *sizes, const struct tensor_set *set, enum stack stack,
                       struct error *err)
{
    const struct tensor *embedding, *fused, *output, *gate;
    TRY(find(&embedding, set, stack, 0, WEIGHT_EMBEDDING, err));
    sizes->width = embedding->columns;
    while (optional(set, stack, sizes->layers, WEIGHT_ATTENTION_NORM))
        sizes->layers++;
    if (!sizes->layers)
        return 0;
    TRY(find(&fused, set, stack, 0, WEIGHT_QUERY, err));
    TRY(find(&output, set, stack, 0, WEIGHT_ATTENTION_OUTPUT, err));
    TRY(find(&gate, set, stack, 0, WEIGHT_GATE, err));
    const struct tensor *norm = optional(set, stack, 0, WEIGHT_QUERY_NORM);
    sizes->qk_norm = norm;
    sizes->head_size = norm ? MAX(norm->columns, 1) : DEFAULT_HEAD_SIZE;
    sizes->heads = output->columns / sizes->head_size;
    sizes->kv_heads = (fused->rows - output->columns) / 2 / sizes->head_size;
    sizes->hidden = gate->rows;
    return 0;
}

static int infer_compressor(struct model_spec *spec, const struct tensor_set *set,
                            struct error *err)
{
    const struct tensor *numbers, *summary;
    TRY(infer_stack(&spec->compressor, set, STACK_COMPRESSOR, err));
    TRY(find(&numbers, set, STACK_COMPRESSOR, 0, WEIGHT_CHUNK_NUMBER, err));
    TRY(find(&summary, set, STACK_COMPRESSOR, 0, WEIGHT_SUMMARY, err));
    spec->context = numbers->rows;
    spec->largest_chunk = summary->columns / MAX(spec->compressor.width, 1);
    int largest = MIN(spec->largest_chunk, MAX_CHUNK_SIZE);
    for (int size = CLAMP(largest, 1, SMALLEST_TRAINED_CHUNK); size <= largest; size *= 2)
        spec->chunk_sizes[spec->chunk_size_count++] = size;
    return 0;
}

int infer_spec(struct model_spec *spec, const struct tensor_set *set, struct error *err)
{
    const struct tensor *embedding;
    TRY(find(&embedding, set, STACK_DECODER, 0, WEIGHT_EMBEDDING, err));
    const struct tensor *output = optional(set, STACK_DECODER, 0, WEIGHT_OUTPUT);
    *spec = (struct model_spec){
        .summarises = optional(set, STACK_COMPRESSOR, 0, WEIGHT_EMBEDDING),
        .vocabulary = embedding->rows,
        .context = DENSE_CONTEXT,
        .tied = output && output->offset == embedding->offset,
    };
    TRY(infer_stack(&spec->decoder, set, STACK_DECODER, err));
    if (spec->summarises)
        TRY(infer_compressor(spec, set, err));
    return spec_complete_cat(spec, err);
}
