#include "engine/train/bank.h"

#include "engine/base/random.h"
#include "engine/kernels/kernels.h"

int bank_check_widths(const struct stack_spec *stack, struct error *err)
{
    const int widths[] = {stack->width, stack->hidden, stack->head_size};
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        if (widths[i] % BLOCK)
            return error_set(err, -EINVAL, "a width is %d, but training needs multiples of %d",
                             widths[i], BLOCK);
    return 0;
}

static void bind_tensors(struct bank *bank, const struct model_spec *spec)
{
    float *next = bank->values;
    for (int i = 0; i < bank->tensor_count; i++) {
        const struct stored_weight *tensor = &bank->tensors[i];
        bank->stacks[tensor->stack][tensor->layer].of[tensor->weight] = next;
        next += tensor_size(tensor);
    }
    struct layer *outer = bank->stacks[STACK_DECODER];
    if (spec->tied)
        outer->of[WEIGHT_OUTPUT] = outer->of[WEIGHT_EMBEDDING];
}

int bank_open(struct bank **out, const struct model_spec *spec, struct error *err)
{
    TRY(bank_check_widths(&spec->decoder, err));
    TRY(bank_check_widths(&spec->compressor, err));
    CLEANUP(bank_close) struct bank *bank = calloc(1, sizeof *bank);
    if (!bank)
        return error_memory(err);
    bank->tensor_count = spec_list_weights(&bank->tensors, spec, err);
    TRY(bank->tensor_count);
    for (int i = 0; i < bank->tensor_count; i++)
        bank->size += tensor_size(&bank->tensors[i]);
    bank->stacks[STACK_DECODER] = calloc(spec->decoder.layers, sizeof(struct layer));
    bank->stacks[STACK_COMPRESSOR] = calloc(spec->compressor.layers + 1, sizeof(struct layer));
    if (!bank->stacks[STACK_DECODER] || !bank->stacks[STACK_COMPRESSOR])
        return error_memory(err);
    ARENA_PLACE(&bank->arena, bank->values, bank->size);
    TRY(arena_map(&bank->arena, err));
    ARENA_PLACE(&bank->arena, bank->values, bank->size);
    bind_tensors(bank, spec);
    *out = TAKE(bank);
    return 0;
}

void bank_close(struct bank *bank)
{
    if (!bank)
        return;
    arena_release(&bank->arena);
    free(bank->stacks[STACK_DECODER]);
    free(bank->stacks[STACK_COMPRESSOR]);
    free(bank->tensors);
    free(bank);
}

/* Matrices follow GPT-NeoX's rule, as the CAT authors' do: what writes to the residual stream
 * starts smaller. Embeddings start far larger than by that rule, or the layers' first updates drown
 * out which token a row is, and a short run ends with a much higher loss. */
static double starting_deviation(const struct stored_weight *tensor, const struct stack_spec *stack)
{
    if (tensor->weight == WEIGHT_ATTENTION_OUTPUT || tensor->weight == WEIGHT_DOWN)
        return 1 / sqrt(stack->width) / MAX(stack->layers, 2);
    bool embeds = tensor->weight >= WEIGHT_EMBEDDING && tensor->weight != WEIGHT_OUTPUT &&
                  tensor->weight != WEIGHT_SUMMARY;
    return embeds ? 0.5 : sqrt(0.4 / tensor->columns);
}

void bank_randomise(struct bank *bank, const struct model_spec *spec, uint64_t seed)
{
    struct random random = {seed};
    for (int i = 0; i < bank->tensor_count; i++) {
        const struct stored_weight *tensor = &bank->tensors[i];
        double deviation = starting_deviation(
            tensor, tensor->stack == STACK_DECODER ? &spec->decoder : &spec->compressor);
        bool bias = tensor->weight >= WEIGHT_QUERY_BIAS && tensor->weight <= WEIGHT_VALUE_BIAS;
        float *values = bank_tensor(bank, tensor);
        for (size_t j = 0; j < tensor_size(tensor); j++)
            values[j] = tensor->vector ? (float)!bias : (float)(deviation * random_normal(&random));
    }
}

int bank_load(struct bank *bank, const struct checkpoint *checkpoint, struct error *err)
{
    for (int i = 0; i < bank->tensor_count; i++) {
        const struct stored_weight *stored = &bank->tensors[i];
        float *next = bank_tensor(bank, stored);
        enum weight last = stored->fused ? WEIGHT_VALUE : stored->weight;
        for (enum weight weight = stored->weight; weight <= last; weight++) {
            const struct tensor *tensor =
                checkpoint_tensor(checkpoint, stored->stack, stored->layer, weight);
            TRY(tensor_read(next, tensor, 0, tensor->rows, err));
            next += (size_t)tensor->rows * tensor->columns;
        }
    }
    return 0;
}
