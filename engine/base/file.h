/* Whole files. Every error message starts with the path. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/text_buffer.h"

#include <limits.h>
#include <sys/uio.h>

/* Formats a path, refusing one that is too long. */
int path_format(char path[PATH_MAX], struct error *err, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Appends the file to `contents`, which the caller releases, after a failure too. */
int file_read(struct text_buffer *contents, const char *path, size_t limit, struct error *err);

/* Readers see the old file or the whole new one, whenever the process or the machine dies.
 * Makes the folders above it. */
int file_replace(const char *path, const void *bytes, size_t size, struct error *err);

/* The same, for contents that lie in several places. */
int file_replace_parts(const char *path, const struct iovec *parts, int count, struct error *err);

/* Makes the folders above `path`. */
int file_make_parents(const char *path, struct error *err);
