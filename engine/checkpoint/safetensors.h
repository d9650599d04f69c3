/* Files of named tensors with string metadata, in the safetensors format. */
#pragma once

#include "engine/base/macros.h"
#include "engine/checkpoint/tensor.h"

#include <stdbool.h>

struct safetensors;

/* A missing file gives -ENOENT, and a damaged one -EINVAL. */
int safetensors_open(struct safetensors **file, const char *path, struct error *err);
void safetensors_close(struct safetensors *file);
DEFINE_CLEANUP(struct safetensors *, safetensors_close)

/* Both give NULL if there is none. */
const struct tensor *safetensors_tensor(const struct safetensors *file, const char *name);
const char *safetensors_metadata(const struct safetensors *file, const char *key);

/* Reads a whole tensor, which must have that shape. A vector is one row. */
int safetensors_read(float *out, const struct safetensors *file, const char *name, int rows,
                     int columns, struct error *err);

struct safetensors_entry {
    const char *name;
    const float *values;
    int rows, columns;
    bool vector; /* one row, whose shape is stored as [columns] */
};

/* Writes float32 tensors as file_replace() would, with no copy of them. `metadata` is NULL, or keys
 * and values in turn up to a NULL. A value that is not finite is refused, and the old file stays.
 */
int safetensors_write(const char *path, const struct safetensors_entry *entries, int count,
                      const char *const *metadata, struct error *err);
