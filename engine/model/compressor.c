#include "engine/model/compressor.h"

#include <string.h>

/* Before a chunk's tokens come a row for its size and one for its number. */
enum { LEADING_ROWS = 2 };

void compressor_place(struct compressor *compressor, struct arena *arena,
                      const struct compute *compute, const struct model_spec *spec,
                      enum format weights, enum format kv)
{
    struct stack_weights *stack = &compressor->stack;
    compressor->spec = spec;
    stack_place(stack, arena, &spec->compressor, weights);
    for (int i = 0; i < spec->chunk_size_count; i++) {
        int size = spec->chunk_sizes[i];
        matrix_place(&compressor->projections[__builtin_ctz(size)], arena, weights,
                     size * stack->blocks, DIV_UP(spec->decoder.width, BLOCK), 1);
    }
    compressor->cache = cache_shape(kv, stack->head_blocks, spec->compressor.kv_heads);
    ARENA_PLACE(arena, compressor->cache.pages,
                COUNT_OF(compressor->pages) * compressor->cache.page_bytes);
    pass_place(&compressor->pass, arena, compute, stack, &compressor->cache);
}

int compressor_load(struct compressor *compressor, const struct checkpoint *checkpoint,
                    struct error *err)
{
    const struct model_spec *spec = compressor->spec;
    const struct compute *compute = compressor->pass.compute;
    compressor->embedding = checkpoint_tensor(checkpoint, STACK_COMPRESSOR, 0, WEIGHT_EMBEDDING);
    compressor->chunk_size = checkpoint_tensor(checkpoint, STACK_COMPRESSOR, 0, WEIGHT_CHUNK_SIZE);
    compressor->chunk_number =
        checkpoint_tensor(checkpoint, STACK_COMPRESSOR, 0, WEIGHT_CHUNK_NUMBER);
    /* Only the largest chunks need a second page, so those lie apart, and mostly stay untouched. */
    for (int i = 0; i < (int)COUNT_OF(compressor->pages); i++)
        compressor->pages[i] = i / 2 + i % 2 * COMPRESSOR_MAX_CHUNKS;
    for (int i = 0; i < spec->chunk_size_count; i++) {
        int size = spec->chunk_sizes[i];
        struct source source = {
            .tensor = checkpoint_tensor(checkpoint, STACK_COMPRESSOR, 0, WEIGHT_SUMMARY),
            .columns = {spec->compressor.width, compressor->stack.blocks * BLOCK},
            .shrink = spec->largest_chunk / size,
        };
        TRY(pack_matrix(&compressor->projections[__builtin_ctz(size)], &source, compute, err));
    }
    return stack_load(&compressor->stack, checkpoint, STACK_COMPRESSOR, compute, err);
}

int compressor_add(struct compressor *compressor, float *destination, const int32_t *tokens,
                   int size, int number, struct error *err)
{
    struct pass *pass = &compressor->pass;
    if (pass->run_count == COMPRESSOR_MAX_CHUNKS ||
        pass->row_count + LEADING_ROWS + size > BATCH_MAX_ROWS)
        TRY(compressor_flush(compressor, err));
    size_t chunk = pass->run_count;
    compressor->sizes[chunk] = size;
    compressor->destinations[chunk] = destination;
    pass_add_run(
        pass,
        (struct run){.wanted = size, .sees_all = true, .pages = &compressor->pages[2 * chunk]});
    pass_add_row(pass, compressor->chunk_size, __builtin_ctz(size), 0);
    pass_add_row(pass, compressor->chunk_number, number, 1);
    for (int i = 0; i < size; i++)
        pass_add_row(pass, compressor->embedding, tokens[number * size + i], LEADING_ROWS + i);
    return 0;
}

static void deliver(void *context, int group, int first_row, int rows, float *outputs)
{
    const struct compressor *compressor = context;
    float *const *destinations = compressor->destinations + compressor->first_projected + first_row;
    for (int i = 0; i < rows; i++, outputs += BLOCK)
        memcpy(destinations[i] + (size_t)group * BLOCK, outputs, BLOCK * sizeof *outputs);
}

/* A chunk's rows follow one another, so together they are one row of the projection's operand. */
static void project(struct compressor *compressor)
{
    const struct pass *pass = &compressor->pass;
    size_t row_bytes = operand_bytes(compressor->stack.format, compressor->stack.blocks);
    for (int first = 0, end = 0; first < pass->run_count; first = end) {
        int size = compressor->sizes[first];
        while (end < pass->run_count && compressor->sizes[end] == size)
            end++;
        compressor->first_projected = first;
        struct multiplication job = {
            .matrix = &compressor->projections[__builtin_ctz(size)],
            .rows = end - first,
            .operand = pass->normalised + pass->runs[first].first_row * row_bytes,
            .reader = deliver,
            .context = compressor,
        };
        matrix_multiply(pass->compute, &job);
    }
}

int compressor_flush(struct compressor *compressor, struct error *err)
{
    if (!compressor->pass.run_count)
        return 0;
    int status = pass_forward(&compressor->pass, compressor->stack.format, err);
    if (status == 0)
        project(compressor);
    pass_clear(&compressor->pass);
    return status;
}
