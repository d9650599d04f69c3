/* A dense model's weights for a tape that trains none of them. They are packed for the serving
 * kernels, once each way, so in int8 a product is several times faster than OpenBLAS's and the two
 * copies take half of float32's memory. Products run on the pool. */
#pragma once

#include "engine/model/matrix.h"
#include "engine/train/bank.h"
#include "engine/train/ops.h"

struct frozen_matrix {
    const struct frozen *owner;
    struct matrix forward, backward;
};

struct frozen {
    struct arena arena;
    struct compute compute;
    struct layer *layers; /* for a tape; layer 0 also has WEIGHT_OUTPUT */
    char *operand;
};

struct frozen_options {
    enum format format;
    int vocabulary;
    int rows; /* the most in one product */
};

int frozen_open(struct frozen **frozen, const struct checkpoint *checkpoint,
                struct frozen_options options, struct pool *pool, struct error *err);
void frozen_close(struct frozen *frozen);
DEFINE_CLEANUP(struct frozen *, frozen_close)

/* As linear_forward() and linear_backward(), with the outputs padded to whole blocks. */
void frozen_forward(float *out, enum store store, const float *x,
                    const struct frozen_matrix *matrix, int rows);
void frozen_backward(float *d_x, const float *d_out, const struct frozen_matrix *matrix, int rows);
