#include "engine/model/exit.h"

#include <string.h>

struct exit_map exit_map_shape(const struct stack_spec *spec, int layer)
{
    int head = ROUND_UP(spec->head_size, BLOCK), lists = (spec->layers - layer) * spec->kv_heads;
    return (struct exit_map){
        .layer = layer,
        .inputs = 2 * ROUND_UP(spec->width, BLOCK),
        .outputs = 2 * lists * head + ROUND_UP(lists, head),
        .first_score = 2 * lists * head,
    };
}

static void place(struct exit *exit, const struct stack_weights *stack)
{
    int blocks = exit->map.inputs / BLOCK, groups = exit->map.outputs / BLOCK / stack->head_blocks;
    enum format format = MIN(stack->format, FORMAT_INT8);
    matrix_place(&exit->matrix, &exit->arena, format, blocks, groups, stack->head_blocks);
    ARENA_PLACE(&exit->arena, exit->map.biases, exit->map.outputs);
    ARENA_PLACE(&exit->arena, exit->features, BATCH_MAX_ROWS * operand_bytes(format, blocks));
}

int exit_pack(struct exit *exit, const struct exit_map *map, const struct pass *pass,
              struct error *err)
{
    *exit = (struct exit){.map = *map};
    exit->map.weights = NULL;
    exit->map.stored = NULL;
    place(exit, pass->stack);
    TRY(arena_map(&exit->arena, err));
    place(exit, pass->stack);
    memcpy(exit->map.biases, map->biases, map->outputs * sizeof(float));
    float *row = compute_scratch(pass->compute, 0);
    for (int output = 0; output < map->outputs; output++) {
        if (map->stored && output < map->first_score)
            TRY(tensor_read(row, map->stored, output, 1, err));
        else
            memcpy(row, map->weights + (size_t)output * map->inputs, map->inputs * sizeof *row);
        pass->compute->kernels->pack_column(matrix_panel(&exit->matrix, output / BLOCK),
                                            exit->matrix.format, output % BLOCK, row,
                                            exit->matrix.blocks);
    }
    return 0;
}

struct step {
    const struct pass *pass;
    int first_row;
    bool embeddings; /* the second half of the features */
};

static void encode_features(void *context, int index, int worker)
{
    const struct step *step = context;
    const struct pass *pass = step->pass;
    const struct stack_spec *spec = pass->stack->spec;
    enum format format = pass->exit->matrix.format;
    float *unit = compute_scratch(pass->compute, worker);
    size_t half = operand_bytes(format, pass->stack->blocks);
    pass->compute->kernels->normalise(unit, pass_residual(pass, step->first_row + index), NULL,
                                      spec->width, spec->norm_epsilon);
    pass->compute->kernels->encode(pass->exit->features + (2 * index + step->embeddings) * half,
                                   format, unit, pass->stack->blocks);
}

static void store_scores(const struct pass *pass, int first_list, int row, const float *scores)
{
    int page, entry = pass_entry(pass, row, &page);
    int count = MIN(pass->stack->head_blocks * BLOCK, pass->cache->lists - first_list);
    for (int i = 0; i < count; i++)
        cache_scores(pass->cache, page, first_list + i)[entry] = scores[i];
}

static void store_group(void *context, int group, int first_row, int rows, float *outputs)
{
    const struct step *step = context;
    const struct pass *pass = step->pass;
    const struct stack_spec *spec = pass->stack->spec;
    const struct exit_map *map = &pass->exit->map;
    int blocks = pass->stack->head_blocks, size = blocks * BLOCK, first_output = group * size;
    first_row += step->first_row;
    for (int i = 0; i < rows; i++)
        pass->compute->kernels->add_scaled(outputs + (size_t)i * size, map->biases + first_output,
                                           1, blocks);
    if (first_output < map->first_score) {
        int heads = 2 * spec->kv_heads;
        block_store_head(pass, map->layer + group / heads, spec->heads + group % heads, first_row,
                         rows, outputs);
        return;
    }
    int first_list = pass_list(pass, map->layer, 0) + first_output - map->first_score;
    for (int i = 0; i < rows; i++)
        store_scores(pass, first_list, first_row + i, outputs + (size_t)i * size);
}

void exit_before_layer(struct pass *pass, int layer)
{
    const struct exit *exit = pass->exit;
    struct step step = {pass, pass->row_count - pass->exiting_rows, layer == 0};
    if (layer == 0 || layer == exit->map.layer)
        pool_run(pass->compute->pool, pass->exiting_rows, encode_features, &step);
    if (layer != exit->map.layer)
        return;
    matrix_multiply(pass->compute, &(struct multiplication){.matrix = &exit->matrix,
                                                            .rows = pass->exiting_rows,
                                                            .operand = exit->features,
                                                            .reader = store_group,
                                                            .context = &step});
    pass->run_count = pass->rows[step.first_row].run;
    pass->row_count = step.first_row;
    pass->exiting_rows = 0;
}
