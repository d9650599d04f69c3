#include "engine/sched/timeline.h"

#include "engine/base/macros.h"

#include <limits.h>
#include <math.h>
#include <string.h>

/* A prefill slice joins a step that is at most this full. */
static const float ROOM_FOR_MORE = 0.5F;

/* A decode row that stays out of a step needs a step of its own later, which costs many times more.
 * So it may borrow this much of a cushion, where prefill may borrow none. */
static const float DECODE_DIP = 0.5F;

void timeline_reset(struct timeline *timeline, double shared_cost, int free_pages)
{
    timeline->shared_cost = (float)shared_cost;
    timeline->count = timeline->mark_count = timeline->sibling_marks = timeline->pages_step = 0;
    timeline->prefill_end = 0;
    timeline->free_pages = timeline->least_free_pages = free_pages;
}

/* What a task adds to the steps that end `after_start` steps after its start. */
static inline float added(float after_start, float after_prefill, float prefill, float slice_cost,
                          float tokens, float token_cost)
{
    float sliced = after_start * slice_cost, decoded = after_prefill * token_cost;
    float decode = tokens * token_cost;
    sliced = MAX(sliced, 0.0F);
    decoded = MAX(decoded, 0.0F);
    return MIN(sliced, prefill) + MIN(decoded, decode);
}

static float added_by(const struct task *task, float after_start)
{
    return added(after_start, after_start - (float)task->slices, task->prefill, task->slice_cost,
                 (float)task->tokens, task->token_cost);
}

int timeline_steps(const struct timeline *timeline)
{
    int steps = 0;
    for (int i = 0; i < timeline->count; i++)
        steps = MAX(steps, timeline->placed.end[i]);
    return steps;
}

double timeline_time(const struct timeline *timeline, int steps)
{
    const __auto_type placed = &timeline->placed;
    float sums[TIMELINE_LANES] = {0}, step = (float)steps;
    for (int block = 0; block < timeline->count; block += TIMELINE_LANES)
        for (int lane = 0, i = block; lane < TIMELINE_LANES; lane++, i++)
            sums[lane] +=
                added(step - placed->start[i], step - placed->decode_start[i], placed->prefill[i],
                      placed->slice_cost[i], placed->tokens[i], placed->token_cost[i]);
    double time = (double)steps * timeline->shared_cost;
    for (int lane = 0; lane < TIMELINE_LANES; lane++)
        time += sums[lane];
    return time;
}

int timeline_earliest(struct timeline *timeline, const struct task *task)
{
    if (!task->sibling)
        timeline->sibling_marks = timeline->mark_count;
    const __auto_type marks = &timeline->marks;
    float whole = task->prefill + (float)task->tokens * task->token_cost;
    float kept = task->slices ? 1 : 1 - DECODE_DIP, start = 0;
    for (int i = timeline->sibling_marks - 1; i >= 0; i--) {
        float room = marks->slack[i] - kept * marks->cushion[i];
        if (room >= whole || marks->step[i] <= start)
            continue;
        float steps = 0;
        if (room >= task->prefill)
            steps = (float)task->slices + (room - task->prefill) / task->token_cost;
        else if (room > 0)
            steps = room / task->slice_cost;
        start = MAX(start, marks->step[i] - steps);
    }
    return (int)ceilf(start);
}

/* Moves on to the first step by which enough tasks have ended, if there is one. */
static bool find_pages(const struct timeline *timeline, int needed, int *step, int *free_pages)
{
    const __auto_type placed = &timeline->placed;
    while (*free_pages < needed) {
        int next = INT_MAX;
        for (int i = 0; i < timeline->count; i++)
            next = placed->end[i] > *step ? MIN(next, placed->end[i]) : next;
        if (next == INT_MAX)
            return false;
        for (int i = 0; i < timeline->count; i++)
            *free_pages += placed->end[i] == next ? placed->pages[i] : 0;
        *step = next;
    }
    return true;
}

static int after_other_prefill(const struct timeline *timeline, const struct task *task, int start)
{
    return task->slices ? MAX(start, (int)ceilf(timeline->prefill_end - ROOM_FOR_MORE)) : start;
}

static void record(struct timeline *timeline, const struct task *task)
{
    __auto_type placed = &timeline->placed;
    int i = timeline->count++;
    /* timeline_time() reads whole blocks. */
    if (i % TIMELINE_LANES == 0) {
        memset(&placed->prefill[i], 0, TIMELINE_LANES * sizeof(float));
        memset(&placed->tokens[i], 0, TIMELINE_LANES * sizeof(float));
    }
    placed->start[i] = (float)task->start;
    placed->decode_start[i] = (float)(task->start + task->slices);
    placed->prefill[i] = task->prefill;
    placed->slice_cost[i] = task->slice_cost;
    placed->tokens[i] = (float)task->tokens;
    placed->token_cost[i] = task->token_cost;
    placed->end[i] = task_end(task);
    placed->pages[i] = task->pages_freed;
    if (task_end(task) <= timeline->pages_step)
        timeline->free_pages += task->pages_freed;
    if (task->slices) {
        float last = (float)(task->start + task->slices - 1);
        timeline->prefill_end = MAX(timeline->prefill_end, last) + task->last_slice_share;
    }
}

static void charge_marks(struct timeline *timeline, struct task task)
{
    __auto_type marks = &timeline->marks;
    for (int block = 0; block < timeline->mark_count; block += TIMELINE_LANES)
        for (int lane = 0, i = block; lane < TIMELINE_LANES; lane++, i++)
            marks->slack[i] -= added_by(&task, marks->step[i] - (float)task.start);
}

static void add_mark(struct timeline *timeline, int step, double slack, float cushion)
{
    if (isinf(slack))
        return;
    int i = timeline->mark_count++;
    timeline->marks.step[i] = (float)step;
    timeline->marks.slack[i] = (float)slack;
    timeline->marks.cushion[i] = cushion;
}

/* When the task would have had so many steps, were it placed; 0 if it does not matter. */
static double time_if_placed(const struct timeline *timeline, const struct task *task, int steps,
                             float limit)
{
    if (isinf(limit))
        return 0;
    return timeline_time(timeline, task->start + steps) + added_by(task, (float)steps);
}

void timeline_place(struct timeline *timeline, struct task *task, int start, double patience)
{
    int pages_step = timeline->pages_step, free_pages = timeline->free_pages;
    bool fits =
        !task->pages_needed || find_pages(timeline, task->pages_needed, &pages_step, &free_pages);
    task->start =
        after_other_prefill(timeline, task, MAX(start, task->pages_needed ? pages_step : 0));
    double first_token = time_if_placed(timeline, task, task->slices, task->first_token_limit);
    double end = time_if_placed(timeline, task, task->slices + task->tokens, task->limit);
    task->lacks_pages = !fits;
    /* Nobody joins a task that has no slack, so it is judged by its time alone. */
    task->dropped = !fits ||
                    (first_token - task->lone_saving) / patience > task->first_token_limit ||
                    (end - task->lone_saving) / patience > task->limit;
    if (task->dropped) {
        /* One that cannot be on time may be preempted, for the pages that it has already. */
        timeline->free_pages += fits ? task->pages_freed - task->pages_needed : 0;
        return;
    }

    timeline->pages_step = pages_step;
    timeline->free_pages = free_pages - task->pages_needed;
    timeline->least_free_pages = MIN(timeline->least_free_pages, timeline->free_pages);
    record(timeline, task);
    charge_marks(timeline, *task);
    task->first_mark = timeline->mark_count;
    add_mark(timeline, task->start + task->slices, task->first_token_limit - first_token,
             task->cushion);
    add_mark(timeline, task_end(task), task->limit - end, task->cushion);
    task->end_mark = timeline->mark_count;
}

void timeline_append(struct timeline *timeline, struct task *task)
{
    task->start = after_other_prefill(timeline, task, 0);
    record(timeline, task);
}

double timeline_slack(const struct timeline *timeline, const struct task *task)
{
    double slack = INFINITY;
    for (int i = task->first_mark; i < task->end_mark; i++)
        slack = MIN(slack, timeline->marks.slack[i]);
    return slack;
}
