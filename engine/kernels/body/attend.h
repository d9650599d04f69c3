/* Attention over one segment: scores, softmax and values for a register tile of rows at a time.
 *
 * In int8 both products are integers. A value's scale goes into its score as a logarithm, so the
 * softmax weights can become bytes, with a scale for each block of entries. The denominator comes
 * from the unrounded weights. */
#pragma once

/* Finite, so that a block which a row cannot see weighs zero and makes no NaN. */
#define UNSEEN (-1e30F)

enum { SCALE_VECTORS = DIV_UP(SEGMENT_BLOCKS, LANES) };

/* One row's progress through a segment. */
struct attending {
    floats scores[SEGMENT_BLOCKS][VECTORS]; /* in f32 they become the weights */
    uint8_t weights[SEGMENT_BLOCKS][BLOCK];
    floats peaks[SEGMENT_BLOCKS];
    floats block_scales[SCALE_VECTORS];
    struct partial result;
};

static void merge(struct partial *into, const struct partial *from, int head_blocks)
{
    floats *out = (floats *)into->values;
    const floats *in = (const floats *)from->values;
    if (from->sum == 0)
        return;
    if (into->sum == 0) {
        for (int i = 0; i < head_blocks * VECTORS; i++)
            out[i] = in[i];
        into->sum = from->sum;
        into->log_scale = from->log_scale;
        return;
    }
    float log_scale = MAX(into->log_scale, from->log_scale);
    floats old = power_of_two(splat(into->log_scale - log_scale), false);
    floats added = power_of_two(splat(from->log_scale - log_scale), false);
    for (int i = 0; i < head_blocks * VECTORS; i++)
        out[i] = fused(in[i], added, out[i] * old);
    into->sum = into->sum * old[0] + from->sum * added[0];
    into->log_scale = log_scale;
}

INLINE const floats *value_logs(const struct segment *s, enum format format, int block)
{
    return (const floats *)(s->blocks[block] + panel_bytes(format, s->head_blocks));
}

INLINE void score_block(struct attending *state, const struct segment *s, enum format format,
                        int first_row, int rows, int block, struct prefetcher *prefetcher)
{
    size_t stride = operand_bytes(format, s->head_blocks);
    struct inputs inputs = {s->queries + first_row * stride, stride, false};
    const char *tile = s->blocks[block] + PANEL_HEADER;
    const floats *scales = (const floats *)s->blocks[block], *logs = value_logs(s, format, block);
    for (int part = 0; part < s->head_blocks; part++) {
        for (int strip = 0; strip < VECTORS; strip += strip_vectors(rows)) {
            floats products[TILE_ROWS][MAX_STRIP];
            tile_product(products, format, rows, inputs, tile, strip, prefetcher);
            EACH_ROW (r) {
                floats *scores = state[r].scores[block] + strip, peak = {0};
                const floats *before = part ? scores : logs + strip;
                floats scale = input_scale(format, inputs, r);
                EACH_VECTOR (v) {
                    floats score = fused(products[r][v] * scale, scales[strip + v], before[v]);
                    peak = v ? larger(peak, score) : score;
                    scores[v] = score;
                }
                state[r].peaks[block] = strip ? larger(peak, state[r].peaks[block]) : peak;
            }
        }
        inputs.first += operand_bytes(format, 1);
        tile += tile_bytes(format);
    }
}

static void hide_from(struct attending *state, int visible, int blocks)
{
    for (int block = visible / BLOCK; block < blocks; block++) {
        floats *scores = state->scores[block], peak = splat(UNSEEN);
        for (int v = 0; v < VECTORS; v++) {
            ints seen = LANE_INDEX < visible - block * BLOCK - v * LANES;
            scores[v] = choose(seen, scores[v], splat(UNSEEN));
            peak = larger(peak, scores[v]);
        }
        state->peaks[block] = peak;
    }
}

/* Turns scores into weights. `inverse_scales` undoes the values' scales, for the denominator. */
INLINE void weigh(struct attending *state, enum format format, int blocks,
                  floats inverse_scales[][VECTORS], struct prefetcher *prefetcher)
{
    float shifts[SCALE_VECTORS * LANES] __attribute__((aligned(64))) = {0}, most = UNSEEN;
    for (int block = 0; block < blocks; block++) {
        shifts[block] = largest_of(state->peaks[block])[0] - __builtin_log2f(SOFTMAX_LEVELS);
        most = MAX(most, shifts[block]);
    }
    floats total = {0};
    for (int block = 0; block < blocks; block++) {
        floats sum = {0}, *scores = state->scores[block];
        ints rounded[VECTORS];
        if (prefetcher)
            look_aside(prefetcher);
        UNROLL
        for (int v = 0; v < VECTORS; v++) {
            floats weight = power_of_two(scores[v] - shifts[block], format == FORMAT_INT8);
            sum = fused(weight, inverse_scales[block][v], sum);
            rounded[v] = round_nearest(weight);
            if (format == FORMAT_F32)
                scores[v] = weight;
        }
        if (format == FORMAT_INT8)
            narrow(state->weights[block], rounded, false);
        state->peaks[block] = sum;
    }
    for (int v = 0; v < SCALE_VECTORS; v++)
        state->block_scales[v] = power_of_two(-magnitude(((floats *)shifts)[v] - most), false);
    for (int block = 0; block < blocks; block++)
        total = fused(state->peaks[block], splat(((float *)state->block_scales)[block]), total);
    state->result.sum = sum_of(total);
    state->result.log_scale = most;
}

/* One strip of the output: `vector` counts over the whole head. */
INLINE void sum_values(struct attending *state, const struct segment *s, enum format format,
                       int rows, int blocks, int vector, struct prefetcher *prefetcher)
{
    floats totals[TILE_ROWS][MAX_STRIP];
    EACH_ROW (r)
        EACH_VECTOR (v)
            totals[r][v] = (floats){0};
    size_t offset = panel_bytes(format, s->head_blocks) + panel_bytes(format, vector / VECTORS);
    for (int block = 0; block < blocks; block++) {
        struct inputs inputs = {
            .first =
                format == FORMAT_F32 ? (char *)state->scores[block] : (char *)state->weights[block],
            .stride = sizeof *state,
            .is_unsigned = true,
        };
        floats part[TILE_ROWS][MAX_STRIP];
        tile_product(part, format, rows, inputs, s->blocks[block] + offset, vector % VECTORS,
                     prefetcher);
        EACH_ROW (r) {
            floats scale = splat(((float *)state[r].block_scales)[block]);
            EACH_VECTOR (v)
                totals[r][v] = fused(part[r][v], scale, totals[r][v]);
        }
    }
    EACH_ROW (r)
        EACH_VECTOR (v)
            ((floats *)state[r].result.values)[vector + v] = totals[r][v];
}

/* With more rows, the products alone last long enough to fetch the next segment. */
INLINE bool waits_for_memory(const struct segment *s)
{
    return s->rows <= TILE_ROWS;
}

INLINE void attend_rows(struct attending *state, const struct segment *s, enum format format,
                        int first_row, int rows, floats inverse_scales[][VECTORS],
                        struct prefetcher *prefetcher)
{
    int blocks = DIV_UP(s->visible[first_row + rows - 1], BLOCK);
    for (int block = 0; block < blocks; block++) {
#define CALL(constant) score_block(state, s, format, first_row, constant, block, prefetcher)
        WITH_CONSTANT_ROWS(rows, CALL)
#undef CALL
    }
    for (int r = 0; r < rows; r++) {
        hide_from(&state[r], s->visible[first_row + r], blocks);
        weigh(&state[r], format, blocks, inverse_scales, waits_for_memory(s) ? prefetcher : NULL);
    }
    for (int vector = 0; vector < s->head_blocks * VECTORS; vector += strip_vectors(rows)) {
#define CALL(constant) sum_values(state, s, format, constant, blocks, vector, prefetcher)
        WITH_CONSTANT_ROWS(rows, CALL)
#undef CALL
    }
}

INLINE void attend_as(struct partial *partials, const struct segment *s, enum format format)
{
    int row = 0, blocks = DIV_UP(s->visible[s->rows - 1], BLOCK);
    while (row < s->rows && !s->visible[row])
        row++;
    floats inverse_scales[SEGMENT_BLOCKS][VECTORS];
    for (int block = 0; block < blocks; block++) {
        for (int v = 0; v < VECTORS; v++)
            inverse_scales[block][v] = power_of_two(-value_logs(s, format, block)[v], false);
    }
    int tiles = 2 * s->head_blocks * blocks * DIV_UP(s->rows - row, TILE_ROWS);
    struct prefetcher prefetcher =
        prefetcher_over(s->ahead, tiles, waits_for_memory(s) ? blocks * (s->rows - row) : 0);
    for (int rows; row < s->rows; row += rows) {
        struct attending state[TILE_ROWS];
        rows = next_tile_rows(s->rows - row);
        attend_rows(state, s, format, row, rows, inverse_scales, &prefetcher);
        for (int r = 0; r < rows; r++)
            merge(&partials[row + r], &state[r].result, s->head_blocks);
    }
}

static void attend(struct partial *partials, const struct segment *segment)
{
    if (segment->format == FORMAT_F32)
        attend_as(partials, segment, FORMAT_F32);
    else
        attend_as(partials, segment, FORMAT_INT8);
}
