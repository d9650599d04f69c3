/* The tensors of one or more open files, by name. Each file format has a function that lists a
 * file's tensors into a set; the rest of the loader does not know the formats. */
#pragma once

#include "engine/base/json_file.h"
#include "engine/checkpoint/tensor.h"

enum { MAX_TENSOR_FILES = 512, MAX_TENSORS = 1 << 16, MAX_TENSOR_NAME = 256 };

struct tensor_file {
    int fd;
    int64_t size;
};

/* Zero-initialise it. */
struct tensor_set {
    struct tensor *tensors;
    int count, capacity;
    struct tensor_file files[MAX_TENSOR_FILES];
    int file_count;
    json_t *metadata; /* the last safetensors file's, or NULL */
    bool pickled;     /* one of the files is from torch.save */
};

/* Opens a safetensors or torch.save file, told apart by their contents, and adds its tensors. */
int tensor_set_load(struct tensor_set *set, const char *path, struct error *err);

/* NULL if there is none. */
const struct tensor *tensor_set_find(const struct tensor_set *set, const char *name);

/* Refuses a tensor that is missing or has another shape. */
int tensor_set_require(const struct tensor **tensor, const struct tensor_set *set, const char *name,
                       int rows, int columns, struct error *err);

void tensor_set_release(struct tensor_set *set);

/* For the formats. The name has `name_size` bytes and is copied. */
int tensor_set_add(struct tensor_set *set, struct tensor tensor, size_t name_size,
                   struct error *err);
int safetensors_list(struct tensor_set *set, const struct tensor_file *file, struct error *err);
int torch_list(struct tensor_set *set, const struct tensor_file *file, struct error *err);
