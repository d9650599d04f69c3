/* From a checkpoint's tensors to padded vectors and packed matrices. */
#pragma once

#include "engine/checkpoint/checkpoint.h"
#include "engine/model/matrix.h"

/* Each run of `size` numbers starts at a multiple of `stride`, with zeros between: this is how a
 * head is padded to whole blocks. All zeros means one run. */
struct spacing {
    int size, stride;
};

/* A tensor with one row for each of the matrix's outputs. */
struct source {
    const struct tensor *tensor;
    int row_count; /* 0 for all of them */
    struct spacing rows, columns;
    int shrink; /* above 1, a column is the mean of the middle two of so many stored ones */
    int first_panel, panel_step;
};

int pack_matrix(const struct matrix *matrix, const struct source *source,
                const struct compute *compute, struct error *err);

/* Reads a one-row tensor into zeroed memory. */
int pack_vector(float *out, const struct tensor *tensor, struct spacing spacing,
                const struct compute *compute, struct error *err);

/* The scratch floats that both need for a tensor of this many columns, once they are padded. */
static inline size_t pack_scratch_floats(size_t columns)
{
    return 2 * ROUND_UP(columns, BLOCK);
}
