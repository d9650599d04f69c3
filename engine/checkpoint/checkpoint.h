/* A model's files, read as data. Opening checks every name, shape and extent against the spec, so
 * that later reads can fail only on I/O or on a value that is not finite. Nothing is mapped:
 * weights cost memory only in the form that the caller keeps. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"
#include "engine/checkpoint/spec.h"

struct checkpoint;

/* A weight, or some rows of a fused one. Owned by the checkpoint. */
struct tensor {
    const char *name;
    int rows, columns;
    /* Where it is stored: the loader's business. */
    int fd, type;
    int64_t offset, row_stride, column_stride;
};

/* `path` is a folder or a weights file. */
int checkpoint_open(struct checkpoint **checkpoint, const char *path, struct error *err);
void checkpoint_close(struct checkpoint *checkpoint);
DEFINE_CLEANUP(struct checkpoint *, checkpoint_close)

const struct model_spec *checkpoint_spec(const struct checkpoint *checkpoint);

/* The folder in which tokenizer.json and its like are looked for. */
const char *checkpoint_folder(const struct checkpoint *checkpoint);

/* NULL if the spec has no such weight. `layer` is 0 for a weight outside the layers. */
const struct tensor *checkpoint_tensor(const struct checkpoint *checkpoint, enum stack stack,
                                       int layer, enum weight weight);

/* Reads `rows` rows as floats, one after another. Safe on any thread; allocates nothing. */
int tensor_read(float *out, const struct tensor *tensor, int first_row, int rows,
                struct error *err);

/* The SHA-256 of the weights, in hex: of the file, or of the shards' digests in order of name.
 * Remembered under `cache_folder` by size and time, if that is not NULL and can be written. */
int checkpoint_hash(char hash[65], const struct checkpoint *checkpoint, const char *cache_folder,
                    struct error *err);
