#include "engine/text/template/job.h"

#include "engine/base/macros.h"
#include "engine/text/utf8.h"

#include <stdarg.h>
#include <stdio.h>

enum { BLOCK_BYTES = 8192, ALIGNMENT = 8 };

struct block {
    struct block *previous;
    size_t used, size;
    char bytes[];
};

void job_fail(struct template_job *job, int code, const char *format, ...)
{
    if (job->status)
        return;
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    int whole = (int)utf8_valid_size(text_of(message));
    job->status =
        error_set(job->err, code, "chat template, line %d: %.*s", job->line, whole, message);
}

void *job_allocate(struct template_job *job, size_t count, size_t size)
{
    if (count > job->bytes_left / size)
        job_fail(job, -E2BIG, "it needs more memory than its limit");
    if (job->status)
        return NULL;
    job->bytes_left -= count * size;
    size = ROUND_UP(count * size, ALIGNMENT);
    struct block *block = job->blocks;
    if (!block || size > block->size - block->used) {
        block = calloc(1, sizeof *block + MAX(size, BLOCK_BYTES));
        if (!block) {
            job->status = error_memory(job->err);
            return NULL;
        }
        *block = (struct block){.previous = job->blocks, .size = MAX(size, BLOCK_BYTES)};
        job->blocks = block;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void template_job_release(struct template_job *job)
{
    while (job->blocks) {
        struct block *block = job->blocks;
        job->blocks = block->previous;
        free(block);
    }
}

bool job_spend(struct template_job *job, size_t steps)
{
    if (steps > job->steps_left)
        job_fail(job, -E2BIG, "it takes more steps than its limit");
    else
        job->steps_left -= steps;
    return !job->status;
}

bool job_enter(struct template_job *job)
{
    if (job->depth == JOB_MAX_DEPTH)
        job_fail(job, -E2BIG, "it nests deeper than the limit of %d", JOB_MAX_DEPTH);
    if (!job_spend(job, 1))
        return false;
    job->depth++;
    return true;
}

void job_leave(struct template_job *job)
{
    job->depth--;
}
