/* Numbers in a file, seen as a matrix of floats. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum tensor_type { TENSOR_F32, TENSOR_F16, TENSOR_BF16, TENSOR_I32 };

/* A weight, or some rows of a fused one. Owned by the checkpoint or file that it came from. The
 * columns are the last dimension, and the rows all the others. */
struct tensor {
    const char *name;
    int rows, columns;
    /* Where it is stored: the loader's business. The offset is in bytes, strides in elements. */
    int fd;
    enum tensor_type type;
    int64_t offset, row_stride, column_stride;
};

/* Reads `rows` rows as floats, one after another, and refuses any that is not finite. Safe on any
 * thread; allocates nothing. */
int tensor_read(float *out, const struct tensor *tensor, int first_row, int rows,
                struct error *err);

static inline int tensor_element_size(enum tensor_type type)
{
    return type == TENSOR_F16 || type == TENSOR_BF16 ? 2 : 4;
}

/* Reads exactly `size` bytes. */
int read_at(void *out, int fd, int64_t offset, size_t size, struct error *err);
