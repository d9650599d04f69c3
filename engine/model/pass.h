/* One trip of some rows through a stack. The decoder and a CAT's compressor each own one, describe
 * their rows as runs, and call pass_forward(). */
#pragma once

#include "engine/model/lists.h"
#include "engine/model/model.h"
#include "engine/model/predictor.h"
#include "engine/model/stack.h"

/* Rows that append consecutive entries to the same ordered pages. */
struct run {
    int first_row, rows;
    int first_entry;
    int wanted;    /* how many of its last rows must come out of the top */
    bool sees_all; /* of the run; otherwise a row sees the entries up to its own */
    const int32_t *pages;
    const struct slice *slice; /* NULL in a compressor */
    /* A compressed sequence's rows see these lists in place of the pages before `first_page`. */
    int first_page;
    const struct lists *lists;
};

struct row {
    const struct tensor *table; /* the embedding; NULL if the caller fills in the residual */
    int index;
    int position; /* for RoPE */
    int run;
};

struct pass {
    const struct compute *compute;
    const struct stack_weights *stack;
    const struct cache *cache; /* if it has one layer's lists, every layer reuses them */
    const struct predictor *predictor;
    const struct tracer *tracer;
    const struct exit *exit;

    int run_count, row_count;
    int exiting_rows; /* the last so many stop at the exit layer */
    struct run runs[BATCH_MAX_ROWS];
    struct row rows[BATCH_MAX_ROWS];

    float *residuals;
    float *turns;
    char *normalised, *attended, *hidden; /* operands */
    char *queries;                        /* by KV head, then row, then head in the group */
    struct attention *attention;
};

void pass_place(struct pass *pass, struct arena *arena, const struct compute *compute,
                const struct stack_weights *stack, const struct cache *cache);

void pass_clear(struct pass *pass);
/* Rows go to the run that was added last. */
struct run *pass_add_run(struct pass *pass, struct run run);
void pass_add_row(struct pass *pass, const struct tensor *table, int index, int position);

/* Runs every layer. Afterwards the pass has only its wanted rows, and `normalised` holds them after
 * the final norm, as an operand of `format`. */
int pass_forward(struct pass *pass, enum format format, struct error *err);

/* The steps of a transformer block, in block.c. */
void block_normalise(struct pass *pass, const float *gain, enum format format);
void block_fill_cache(struct pass *pass, int layer);
void block_finish(struct pass *pass, int layer);
/* Takes a head's projections to where attention reads them, and overwrites them. */
void block_store_head(const struct pass *pass, int layer, int head, int first_row, int rows,
                      float *x);

static inline float *pass_residual(const struct pass *pass, int row)
{
    return pass->residuals + (size_t)row * pass->stack->blocks * BLOCK;
}

static inline float *pass_turns(const struct pass *pass, int row)
{
    return pass->turns + (size_t)row * pass->stack->head_blocks * BLOCK;
}

static inline int pass_group(const struct pass *pass)
{
    return pass->stack->spec->heads / pass->stack->spec->kv_heads;
}

static inline char *pass_query(const struct pass *pass, int kv_head, int row, int member)
{
    size_t index = ((size_t)kv_head * BATCH_MAX_ROWS + row) * pass_group(pass) + member;
    return pass->queries + index * operand_bytes(pass->cache->format, pass->stack->head_blocks);
}

static inline int pass_list(const struct pass *pass, int layer, int kv_head)
{
    return (layer * pass->stack->spec->kv_heads + kv_head) % pass->cache->lists;
}

/* Where a row's entry goes: a page, and the place in its blocks. */
static inline int pass_entry(const struct pass *pass, int row, int *page)
{
    const struct run *run = &pass->runs[pass->rows[row].run];
    int entry = run->first_entry + row - run->first_row;
    *page = run->pages[entry / BLOCK];
    return entry % BLOCK;
}
