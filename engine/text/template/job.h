/* One parse or one rendering: its memory, its limits and its first failure.
 *
 * A failure is sticky. Functions go on returning harmless values after it, and only loops and the
 * outermost caller look at `status`. Memory is freed all at once. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>
#include <stddef.h>

enum { JOB_MAX_DEPTH = 200 };

struct template_job {
    size_t steps_left, bytes_left;
    struct error *err;
    int status;
    int line; /* of the template, for messages */
    int depth;
    struct block *blocks;
};

/* Keeps the first failure only. */
void job_fail(struct template_job *job, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Zeroed memory, or NULL once the job has failed. */
void *job_allocate(struct template_job *job, size_t count, size_t size);
void template_job_release(struct template_job *job);
#define template_job_release_at_exit template_job_release

/* Both return false once the job has failed. Call job_leave() after a job_enter() that succeeds. */
bool job_spend(struct template_job *job, size_t steps);
bool job_enter(struct template_job *job);
void job_leave(struct template_job *job);
