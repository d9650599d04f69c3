#include "engine/model/attention.h"

#include <stdatomic.h>
#include <string.h>

enum {
    SEGMENT_ENTRIES = SEGMENT_BLOCKS * BLOCK,
    TASK_QUERIES = 48,    /* enough to hide the reading of the cache behind arithmetic */
    TASKS_PER_THREAD = 8, /* with fewer, a row's segments become tasks of their own */
    SHARED_PARTIALS = 2048,
};

/* Some rows of a run against one KV head: all its segments, or one. */
struct task {
    const struct run *run;
    int kv_head, list;
    int first_row, rows;
    int first_segment, end_segment;
    struct partial *shared; /* for one segment: where the partials of all of them go */
    atomic_int unfinished;  /* in the task for segment 0: the last to finish merges */
};

struct attention {
    const struct pass *pass;
    struct task *tasks;
    struct partial *partials;
    int task_count, partial_count;
};

struct attention *attention_place(struct arena *arena, const struct stack_spec *spec)
{
    struct attention *attention, placed = {0};
    ARENA_PLACE(arena, attention, 1);
    ARENA_PLACE(arena, placed.tasks, (size_t)BATCH_MAX_ROWS * spec->kv_heads + SHARED_PARTIALS);
    ARENA_PLACE(arena, placed.partials, SHARED_PARTIALS);
    if (attention)
        *attention = placed;
    return attention;
}

size_t attention_scratch_floats(const struct stack_spec *spec)
{
    /* A partial for each query, and the count of entries that it sees. */
    return MAX(TASK_QUERIES, spec->heads) * (sizeof(struct partial) + sizeof(int)) / sizeof(float);
}

static int kept_entries(const struct task *task)
{
    return task->run->lists ? lists_length(task->run->lists, task->list) : 0;
}

static int ordered_entries(const struct run *run, int row)
{
    int own = run->sees_all ? run->rows : row - run->first_row + 1;
    return run->first_entry + own - run->first_page * BLOCK;
}

static int count_segments(const struct task *task)
{
    int ordered = ordered_entries(task->run, task->first_row + task->rows - 1);
    return DIV_UP(kept_entries(task), SEGMENT_ENTRIES) + DIV_UP(ordered, SEGMENT_ENTRIES);
}

static int visible_entries(const struct task *task, int segment, int row)
{
    int kept = kept_entries(task), past_kept = segment - DIV_UP(kept, SEGMENT_ENTRIES);
    int left = past_kept < 0 ? kept - segment * SEGMENT_ENTRIES
                             : ordered_entries(task->run, row) - past_kept * SEGMENT_ENTRIES;
    return CLAMP(left, 0, SEGMENT_ENTRIES);
}

static struct ahead find_blocks(const struct cache *cache, const struct task *task, int segment)
{
    const struct run *run = task->run;
    int past_kept = segment - DIV_UP(kept_entries(task), SEGMENT_ENTRIES);
    int entries = visible_entries(task, segment, task->first_row + task->rows - 1);
    struct ahead blocks = {.count = DIV_UP(entries, BLOCK), .piece_bytes = cache->block_bytes};
    for (int i = 0; i < blocks.count; i++) {
        int page = run->first_page + past_kept * SEGMENT_BLOCKS + i;
        blocks.pieces[i] = past_kept < 0 ? lists_block(run->lists, cache, run->slice->kept_pages,
                                                       task->list, segment * SEGMENT_BLOCKS + i)
                                         : cache_block(cache, run->pages[page], task->list);
    }
    return blocks;
}

/* The blocks that this worker will probably read after a task's `segment`. */
static struct ahead find_next_blocks(const struct attention *attention, const struct task *task,
                                     int segment)
{
    if (segment + 1 < task->end_segment)
        return find_blocks(attention->pass->cache, task, segment + 1);
    if (task + 1 < attention->tasks + attention->task_count)
        return find_blocks(attention->pass->cache, task + 1, task[1].first_segment);
    return (struct ahead){0};
}

static void attend_segments(struct partial *partials, int *visible,
                            const struct attention *attention, const struct task *task)
{
    const struct pass *pass = attention->pass;
    int group = pass_group(pass);
    struct ahead blocks = find_blocks(pass->cache, task, task->first_segment);
    struct segment segment = {
        .format = pass->cache->format,
        .rows = task->rows * group,
        .head_blocks = pass->cache->head_blocks,
        .queries = pass_query(pass, task->kv_head, task->first_row, 0),
        .visible = visible,
        .ahead = &blocks,
    };
    for (int i = 0; i < segment.rows; i++)
        partials[i].sum = 0;
    for (int number = task->first_segment; number < task->end_segment; number++) {
        for (int row = 0; row < task->rows; row++) {
            int entries = visible_entries(task, number, task->first_row + row);
            for (int member = 0; member < group; member++)
                visible[row * group + member] = entries;
        }
        memcpy(segment.blocks, blocks.pieces, sizeof segment.blocks);
        blocks = find_next_blocks(attention, task, number);
        pass->compute->kernels->attend(partials, &segment);
    }
}

/* Values are stored rotated, so their mean is ready to be encoded. */
static void write_outputs(const struct pass *pass, const struct task *task,
                          struct partial *partials)
{
    const struct stack_weights *stack = pass->stack;
    int group = pass_group(pass), blocks = stack->head_blocks;
    size_t head_bytes = operand_bytes(stack->format, blocks);
    for (int row = task->first_row; row < task->first_row + task->rows; row++) {
        char *out =
            pass->attended + (row * stack->spec->heads + task->kv_head * group) * head_bytes;
        for (int member = 0; member < group; member++, partials++, out += head_bytes)
            pass->compute->kernels->encode_mean(out, stack->format, partials, blocks);
    }
}

static void run_task(void *context, int index, int worker)
{
    const struct attention *attention = context;
    const struct pass *pass = attention->pass;
    struct task *task = &attention->tasks[index];
    size_t queries = (size_t)task->rows * pass_group(pass);
    struct partial *own = (struct partial *)compute_scratch(pass->compute, worker);
    int *visible = (int *)(own + queries);
    if (!task->shared) {
        attend_segments(own, visible, attention, task);
        write_outputs(pass, task, own);
        return;
    }
    attend_segments(task->shared + task->first_segment * queries, visible, attention, task);
    if (atomic_fetch_sub(&task[-task->first_segment].unfinished, 1) > 1)
        return;
    size_t total = count_segments(task) * queries;
    for (size_t i = queries; i < total; i++)
        pass->compute->kernels->merge(&task->shared[i % queries], &task->shared[i],
                                      pass->cache->head_blocks);
    write_outputs(pass, task, task->shared);
}

static void add_task(struct attention *attention, struct task task, bool split)
{
    int segments = task.end_segment = count_segments(&task);
    int partials = segments * task.rows * pass_group(attention->pass);
    if (!split || segments == 1 || attention->partial_count + partials > SHARED_PARTIALS) {
        attention->tasks[attention->task_count++] = task;
        return;
    }
    task.shared = attention->partials + attention->partial_count;
    attention->partial_count += partials;
    atomic_init(&task.unfinished, segments);
    for (int segment = 0; segment < segments; segment++) {
        task.first_segment = segment;
        task.end_segment = segment + 1;
        attention->tasks[attention->task_count++] = task;
    }
}

static int task_rows(const struct pass *pass)
{
    return MAX(TASK_QUERIES / pass_group(pass), 1);
}

static void add_rows(struct attention *attention, struct task task, int layer, int first, int end,
                     bool split)
{
    const struct pass *pass = attention->pass;
    for (task.kv_head = 0; task.kv_head < pass->stack->spec->kv_heads; task.kv_head++) {
        task.list = pass_list(pass, layer, task.kv_head);
        for (task.first_row = first; task.first_row < end; task.first_row += task.rows) {
            task.rows = MIN(task_rows(pass), end - task.first_row);
            add_task(attention, task, split);
        }
    }
}

void attention_run(const struct pass *pass, int layer)
{
    struct attention *attention = pass->attention;
    const struct run *runs_end = pass->runs + pass->run_count;
    int whole_tasks = 0;
    for (const struct run *run = pass->runs; run < runs_end; run++)
        whole_tasks += pass->stack->spec->kv_heads * DIV_UP(run->rows, task_rows(pass));
    bool split = whole_tasks < TASKS_PER_THREAD * pool_threads(pass->compute->pool);

    attention->pass = pass;
    attention->task_count = attention->partial_count = 0;
    int bands = matrix_bands(pass->compute, pass->row_count);
    for (int band = 0; band < bands; band++) {
        int first = pass->row_count * band / bands, end = pass->row_count * (band + 1) / bands;
        for (const struct run *run = pass->runs; run < runs_end; run++)
            add_rows(attention, (struct task){.run = run}, layer, MAX(first, run->first_row),
                     MIN(end, run->first_row + run->rows), split);
    }
    pool_run(pass->compute->pool, attention->task_count, run_task, attention);
}
