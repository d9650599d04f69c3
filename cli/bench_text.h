/* Real text for benchmarks, as one line of words. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/text_buffer.h"

/* Reads `path`, or with NULL the licences that every Debian system has. Each run of white space
 * becomes one space, so that equal numbers of bytes are about equal numbers of tokens. The caller
 * releases `text`, after a failure too. */
int bench_text_read(struct text_buffer *text, const char *path, struct error *err);

/* Appends about `size` bytes, in whole characters, from the share `start` of the way through the
 * text. The text's beginning follows its end. */
void bench_text_excerpt(struct text_buffer *out, const struct text_buffer *text, double start,
                        size_t size);
