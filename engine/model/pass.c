#include "engine/model/pass.h"

#include "engine/model/attention.h"
#include "engine/model/exit.h"

#include <math.h>
#include <string.h>

void pass_place(struct pass *pass, struct arena *arena, const struct compute *compute,
                const struct stack_weights *stack, const struct cache *cache)
{
    size_t rows = BATCH_MAX_ROWS;
    int query_blocks = stack->spec->heads * stack->head_blocks;
    pass->compute = compute;
    pass->stack = stack;
    pass->cache = cache;
    ARENA_PLACE(arena, pass->residuals, rows * stack->blocks * BLOCK);
    ARENA_PLACE(arena, pass->turns, rows * stack->head_blocks * BLOCK);
    ARENA_PLACE(arena, pass->normalised, rows * operand_bytes(stack->format, stack->blocks));
    ARENA_PLACE(arena, pass->attended, rows * operand_bytes(stack->format, query_blocks));
    ARENA_PLACE(arena, pass->hidden, rows * operand_bytes(stack->format, stack->hidden_blocks));
    ARENA_PLACE(arena, pass->queries, rows * operand_bytes(cache->format, query_blocks));
    pass->attention = attention_place(arena, stack->spec);
}

void pass_clear(struct pass *pass)
{
    pass->run_count = pass->row_count = pass->exiting_rows = 0;
}

struct run *pass_add_run(struct pass *pass, struct run run)
{
    run.first_row = pass->row_count;
    pass->runs[pass->run_count] = run;
    return &pass->runs[pass->run_count++];
}

void pass_add_row(struct pass *pass, const struct tensor *table, int index, int position)
{
    int run = pass->run_count - 1;
    pass->rows[pass->row_count++] = (struct row){table, index, position, run};
    pass->runs[run].rows++;
}

/* Embeddings stay in the checkpoint: they are exact there, and take no memory. */
static int embed_row(void *context, int index, int worker, struct error *err)
{
    (void)worker;
    const struct pass *pass = context;
    const struct stack_spec *spec = pass->stack->spec;
    const struct row *row = &pass->rows[index];
    float *cosines = pass_turns(pass, index),
          *sines = cosines + pass->stack->head_blocks * BLOCK / 2;
    for (int i = 0; i < spec->head_size / 2; i++)
        sincosf((float)row->position * spec->rope_frequencies[i], &sines[i], &cosines[i]);
    return row->table ? tensor_read(pass_residual(pass, index), row->table, row->index, 1, err) : 0;
}

static void move_rows(struct pass *pass, int to, int from, int count)
{
    if (to == from)
        return;
    memmove(&pass->rows[to], &pass->rows[from], count * sizeof(struct row));
    memmove(pass_residual(pass, to), pass_residual(pass, from),
            sizeof(float) * count * pass->stack->blocks * BLOCK);
    for (int head = 0; head < pass->stack->spec->kv_heads; head++) {
        const char *first = pass_query(pass, head, from, 0);
        memmove(pass_query(pass, head, to, 0), first,
                pass_query(pass, head, from + count, 0) - first);
    }
}

static void keep_wanted_rows(struct pass *pass)
{
    pass->row_count = 0;
    for (struct run *run = pass->runs; run < pass->runs + pass->run_count; run++) {
        int dropped = run->rows - run->wanted;
        move_rows(pass, pass->row_count, run->first_row + dropped, run->wanted);
        run->first_row = pass->row_count;
        run->first_entry += dropped;
        run->rows = run->wanted;
        pass->row_count += run->wanted;
    }
}

int pass_forward(struct pass *pass, enum format format, struct error *err)
{
    TRY(pool_try(pass->compute->pool, pass->row_count, embed_row, pass, err));
    int layers = pass->stack->spec->layers;
    for (int layer = 0; layer < layers; layer++) {
        if (pass->exiting_rows)
            exit_before_layer(pass, layer);
        block_fill_cache(pass, layer);
        /* Of most prompt rows, nothing but the last layer's keys and values is ever read. */
        if (layer == layers - 1)
            keep_wanted_rows(pass);
        block_finish(pass, layer);
    }
    if (!layers)
        keep_wanted_rows(pass);
    block_normalise(pass, pass->stack->final_norm, format);
    return 0;
}
