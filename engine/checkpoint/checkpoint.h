/* A model's files, read as data. Opening checks every name, shape and extent against the spec, so
 * that later reads can fail only on I/O or on a value that is not finite. Nothing is mapped:
 * weights cost memory only in the form that the caller keeps. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"
#include "engine/checkpoint/spec.h"
#include "engine/checkpoint/tensor.h"

struct checkpoint;

/* `path` is a folder or a weights file. */
int checkpoint_open(struct checkpoint **checkpoint, const char *path, struct error *err);
void checkpoint_close(struct checkpoint *checkpoint);
DEFINE_CLEANUP(struct checkpoint *, checkpoint_close)

const struct model_spec *checkpoint_spec(const struct checkpoint *checkpoint);

/* The folder in which tokenizer.json and its like are looked for. */
const char *checkpoint_folder(const struct checkpoint *checkpoint);

/* NULL if the spec has no such weight. `layer` is 0 for a weight outside the layers. A tied model's
 * WEIGHT_OUTPUT is its embedding. */
const struct tensor *checkpoint_tensor(const struct checkpoint *checkpoint, enum stack stack,
                                       int layer, enum weight weight);

/* The SHA-256 of the weights, in hex: of the file, or of the shards' digests in order of name.
 * Remembered under `cache_folder` by size and time, if that is not NULL and can be written. */
int checkpoint_hash(char hash[65], const struct checkpoint *checkpoint, const char *cache_folder,
                    struct error *err);
