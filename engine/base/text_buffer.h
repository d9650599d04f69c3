/* Growing bytes, which may hold NULs. Zero-initialise it. A failed allocation is remembered, so a
 * run of appends needs one check of `failed`, at its end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct text_buffer {
    char *data; /* NUL-terminated once anything was appended */
    size_t size, capacity;
    bool failed;
};

void text_append(struct text_buffer *buffer, const void *bytes, size_t size);
void text_printf(struct text_buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void text_release(struct text_buffer *buffer);

/* For `CLEANUP(text_release) struct text_buffer text = {0}`. */
#define text_release_at_exit text_release
