/* The files that a sharded model's index names. */
#pragma once

#include "engine/checkpoint/tensor_set.h"

#define WEIGHTS_FILE "model.safetensors"
#define SHARD_INDEX_FILE "model.safetensors.index.json"

/* Zero-initialise it. */
struct shards {
    const char *names[MAX_TENSOR_FILES]; /* sorted; each is a plain name, with no folder */
    int count;
    json_t *index;
};

int shards_read(struct shards *shards, const char *index_path, struct error *err);
void shards_release(struct shards *shards);
#define shards_release_at_exit shards_release
