#include "engine/train/sparse.h"

#include "engine/base/macros.h"
#include "engine/train/ops.h"

#include <cblas.h>
#include <string.h>

/* Larger tiles multiply faster, and waste more on the pairs in them that are not seen. */
enum { TILE_ROWS = 32 };

/* Consecutive keys, and where their scores start in a row of the tile. */
struct key_range {
    int first, count, column;
};

enum part { KEYS, VALUES };

/* Some rows of one head. Its memory's scores come first. */
struct tile {
    const struct sparse *sparse;
    const float *qkv;
    int head, first, rows, blocks;
    struct memory memory;
    struct key_range ranges[2];
    int query, parts[2]; /* offsets in a row of qkv */
};

size_t sparse_scratch(int rows, int remembered)
{
    return (size_t)TILE_ROWS * ROUND_UP(2 * rows + remembered, BLOCK);
}

static struct tile make_tile(const struct sparse *sparse, const float *qkv, int head, int first_row)
{
    const struct stack_spec *spec = sparse->spec;
    int rows = MIN(TILE_ROWS, sparse->rows - first_row);
    int leading = 0, first = sparse->rows, end = 0;
    for (int i = first_row; i < first_row + rows; i++) {
        leading = MAX(leading, sparse->sights[i].leading);
        first = MIN(first, sparse->sights[i].first);
        end = MAX(end, sparse->sights[i].end);
    }
    int kv_head = head / (spec->heads / spec->kv_heads), key_head = spec->heads + kv_head;
    struct memory memory = sparse->memories ? sparse->memories[kv_head] : (struct memory){0};
    return (struct tile){
        .sparse = sparse,
        .qkv = qkv,
        .head = head,
        .first = first_row,
        .rows = rows,
        .blocks = DIV_UP(memory.count + leading + end - first, BLOCK),
        .memory = memory,
        .ranges = {{0, leading, memory.count}, {first, end - first, memory.count + leading}},
        .query = head * spec->head_size,
        .parts = {key_head * spec->head_size, (key_head + spec->kv_heads) * spec->head_size},
    };
}

/* Skips the leading range if it is empty. */
static const struct key_range *first_range(const struct tile *tile)
{
    return tile->ranges + !tile->ranges[0].count;
}

/* The keys or the values of a memory or a range. */
struct side {
    const float *first;
    int count, stride, column;
};

/* Returns how many sides the tile has. */
static int list_sides(struct side sides[3], const struct tile *tile, enum part part)
{
    int size = tile->sparse->spec->head_size, width = qkv_width(tile->sparse->spec), count = 0;
    if (tile->memory.count)
        sides[count++] =
            (struct side){tile->memory.entries + part * size, tile->memory.count, 2 * size, 0};
    for (const struct key_range *range = first_range(tile); range < tile->ranges + 2; range++)
        sides[count++] = (struct side){tile->qkv + (size_t)range->first * width + tile->parts[part],
                                       range->count, width, range->column};
    return count;
}

/* scores[row][key] = rows[row] . part[key] */
static void compare(float *scores, const float *rows, int stride, enum part part,
                    const struct tile *tile)
{
    struct side sides[3];
    for (int i = 0, count = list_sides(sides, tile, part); i < count; i++)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, tile->rows, sides[i].count,
                    tile->sparse->spec->head_size, 1, rows, stride, sides[i].first, sides[i].stride,
                    0, scores + sides[i].column, tile->blocks * BLOCK);
}

/* rows[row] += scale * the sum of scores[row][key] * part[key] */
static void gather(float *rows, int stride, float scale, const float *scores, enum part part,
                   const struct tile *tile)
{
    struct side sides[3];
    for (int i = 0, count = list_sides(sides, tile, part); i < count; i++)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, tile->rows,
                    tile->sparse->spec->head_size, sides[i].count, scale, scores + sides[i].column,
                    tile->blocks * BLOCK, sides[i].first, sides[i].stride, 1, rows, stride);
}

/* keys[key] += scale * the sum of scores[row][key] * rows[row] */
static void scatter(float *keys, float scale, const float *scores, const float *rows, int stride,
                    const struct tile *tile)
{
    const struct stack_spec *spec = tile->sparse->spec;
    int width = qkv_width(spec);
    for (const struct key_range *range = first_range(tile); range < tile->ranges + 2; range++)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, range->count, spec->head_size,
                    tile->rows, scale, scores + range->column, tile->blocks * BLOCK, rows, stride,
                    1, keys + (size_t)range->first * width, width);
}

static void hide(float *scores, int first, int end)
{
    for (int i = first; i < end; i++)
        scores[i] = -INFINITY;
}

/* Leaves the tile's probabilities in the scratch `scores`. */
static void weigh(const struct tile *tile)
{
    const struct sparse *sparse = tile->sparse;
    int width = qkv_width(sparse->spec), columns = tile->blocks * BLOCK;
    int shift = tile->ranges[1].column - tile->ranges[1].first;
    compare(sparse->scores, tile->qkv + (size_t)tile->first * width + tile->query, width, KEYS,
            tile);
    for (int row = 0; row < tile->rows; row++) {
        const struct sight *sight = &sparse->sights[tile->first + row];
        float *scores = sparse->scores + row * columns;
        hide(scores, tile->memory.count + sight->leading, sight->first + shift);
        hide(scores, sight->end + shift, columns);
        sparse->log_sums[tile->head * sparse->rows + tile->first + row] =
            softmax_forward(scores, tile->blocks, score_scale(sparse->spec), 1, sparse->kernels);
    }
}

void sparse_forward(float *out, const float *qkv, const struct sparse *sparse)
{
    int stride = sparse->spec->heads * sparse->spec->head_size;
    memset(out, 0, (size_t)sparse->rows * stride * sizeof *out);
    for (int head = 0; head < sparse->spec->heads; head++)
        for (int row = 0; row < sparse->rows; row += TILE_ROWS) {
            struct tile tile = make_tile(sparse, qkv, head, row);
            weigh(&tile);
            gather(out + (size_t)row * stride + tile.query, stride, 1, sparse->scores, VALUES,
                   &tile);
        }
}

/* `d_out` and `out` start at the tile's first row and head. */
static void tile_backward(float *d_qkv, const float *d_out, const float *out,
                          const struct tile *tile)
{
    const struct sparse *sparse = tile->sparse;
    const struct stack_spec *spec = sparse->spec;
    int width = qkv_width(spec), stride = spec->heads * spec->head_size;
    weigh(tile);
    scatter(d_qkv + tile->parts[VALUES], 1, sparse->scores, d_out, stride, tile);
    compare(sparse->d_scores, d_out, stride, VALUES, tile);
    for (int row = 0; row < tile->rows; row++) {
        int at = row * tile->blocks * BLOCK;
        float expected =
            sparse->kernels->dot(d_out + row * stride, out + row * stride, spec->head_size / BLOCK);
        softmax_backward(sparse->d_scores + at, sparse->scores + at, expected, tile->blocks);
    }
    size_t query = (size_t)tile->first * width + tile->query;
    gather(d_qkv + query, width, score_scale(spec), sparse->d_scores, KEYS, tile);
    scatter(d_qkv + tile->parts[KEYS], score_scale(spec), sparse->d_scores, tile->qkv + query,
            width, tile);
}

void sparse_backward(float *d_qkv, const float *d_out, const float *out, const float *qkv,
                     const struct sparse *sparse)
{
    const struct stack_spec *spec = sparse->spec;
    memset(d_qkv, 0, (size_t)sparse->rows * qkv_width(spec) * sizeof *d_qkv);
    for (int head = 0; head < spec->heads; head++)
        for (int row = 0; row < sparse->rows; row += TILE_ROWS) {
            struct tile tile = make_tile(sparse, qkv, head, row);
            size_t at = (size_t)row * spec->heads * spec->head_size + tile.query;
            tile_backward(d_qkv, d_out + at, out + at, &tile);
        }
}
