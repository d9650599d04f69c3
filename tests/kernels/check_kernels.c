/* Checks every kernel level that runs here against double-precision arithmetic and against plain C.
 * It needs only libc, so that it can be cross-compiled. */
#include "engine/base/macros.h"
#include "engine/base/random.h"
#include "engine/kernels/kernels.h"

#include <stdio.h>
#include <string.h>

enum { ROWS = 23, BLOCKS = 3, WIDTH = BLOCKS * BLOCK, ENTRIES = 700, MAX_RESULTS = ROWS * WIDTH };

/* What a level computed, and what is right. */
struct results {
    float got[MAX_RESULTS];
    double exact[MAX_RESULTS];
    int count;
    bool unstable; /* some bits depended on how the work was divided */
};

struct trial {
    const char *name;
    void (*run)(struct results *results, const struct kernels *kernels, const struct trial *trial);
    /* Root-mean-square errors, relative to the results' size: from exact, and from plain C. */
    double exact_error, plain_error;
    enum format format;
    int blocks;
    bool extreme; /* every byte is 127 or -127, where vpmaddubsw would saturate */
};

static const struct ahead nothing_ahead;

static void record(struct results *results, float got, double exact)
{
    results->got[results->count] = got;
    results->exact[results->count++] = exact;
}

static void fill(float *x, int count, struct random *random, bool extreme)
{
    /* The rotation spreads a lone spike over its whole block, at one size. */
    for (int i = 0; i < count; i++)
        x[i] = extreme && i % BLOCK ? 0 : (float)random_normal(random);
    for (int i = 0; extreme && i < count; i += BLOCK)
        x[i] = copysignf(3, x[i]);
}

static double exact_dot(const float *x, const float *y, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += (double)x[i] * y[i];
    return sum;
}

static bool same_bits(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

static void try_multiply(struct results *results, const struct kernels *kernels,
                         const struct trial *trial)
{
    alignas(64) static float weights[BLOCK][WIDTH], x[ROWS][WIDTH], column[WIDTH];
    alignas(64) static float panel[BLOCK + BLOCK * WIDTH], operand[ROWS * WIDTH];
    alignas(64) static float out[ROWS][BLOCK], fewer[ROWS][BLOCK];
    struct random random = {1};
    fill((float *)weights, BLOCK * WIDTH, &random, trial->extreme);
    fill((float *)x, ROWS * WIDTH, &random, trial->extreme);
    for (int i = 0; i < BLOCK; i++) {
        memcpy(column, weights[i], sizeof column);
        kernels->pack_column((char *)panel, trial->format, i, column, BLOCKS);
    }
    kernels->encode(operand, trial->format, (float *)x, ROWS * BLOCKS);
    struct product product = {.format = trial->format,
                              .rows = ROWS,
                              .blocks = BLOCKS,
                              .operand = (char *)operand,
                              .operand_stride = operand_bytes(trial->format, BLOCKS),
                              .panel = (char *)panel,
                              .out = (float *)out,
                              .out_stride = BLOCK,
                              .ahead = &nothing_ahead};
    kernels->multiply(&product);
    product.out = (float *)fewer;
    for (product.rows = 1; product.rows <= ROWS; product.rows++) {
        kernels->multiply(&product);
        results->unstable |= !same_bits(out, fewer, product.rows * sizeof *out);
    }
    product.rows = ROWS;
    product.accumulate = true;
    kernels->multiply(&product);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < BLOCK; i++) {
            record(results, out[row][i], exact_dot(x[row], weights[i], WIDTH));
            record(results, fewer[row][i], 2 * exact_dot(x[row], weights[i], WIDTH));
        }
    }
}

struct attention {
    alignas(64) float queries[ROWS][WIDTH], keys[ENTRIES][WIDTH], values[ENTRIES][WIDTH];
    float operand[ROWS * WIDTH];
    float blocks[DIV_UP(ENTRIES, BLOCK) + 1][2 * (BLOCK + BLOCK * WIDTH)];
    int visible[ROWS];
};

static void store_entries(struct attention *a, const struct kernels *kernels,
                          const struct trial *trial)
{
    alignas(64) static float x[WIDTH];
    /* Entries take the way through a spare block, to check the copy too. */
    char *spare = (char *)a->blocks[COUNT_OF(a->blocks) - 1];
    for (int i = 0; i < ENTRIES; i++) {
        int entry = i * 7 % BLOCK;
        memcpy(x, a->keys[i], sizeof x);
        kernels->pack_column(spare, trial->format, entry, x, trial->blocks);
        memcpy(x, a->values[i], sizeof x);
        kernels->pack_value(spare + panel_bytes(trial->format, trial->blocks), trial->format, entry,
                            x, trial->blocks);
        cache_block_copy((char *)a->blocks[i / BLOCK], i % BLOCK, spare, entry, trial->format,
                         trial->blocks);
    }
}

static void attend_segment(struct partial *partials, const struct attention *a,
                           const struct kernels *kernels, const struct trial *trial, int first_row,
                           int rows, int first_block)
{
    int visible[ROWS];
    struct segment segment = {.format = trial->format,
                              .rows = rows,
                              .head_blocks = trial->blocks,
                              .queries = (const char *)a->operand +
                                         first_row * operand_bytes(trial->format, trial->blocks),
                              .visible = visible,
                              .ahead = &nothing_ahead};
    for (int i = 0; i < rows; i++)
        visible[i] =
            CLAMP(a->visible[first_row + i] - first_block * BLOCK, 0, SEGMENT_BLOCKS * BLOCK);
    for (int i = 0; i < SEGMENT_BLOCKS && (first_block + i) * BLOCK < ENTRIES; i++)
        segment.blocks[i] = (const char *)a->blocks[first_block + i];
    kernels->attend(partials, &segment);
}

static void record_attention(struct results *results, const struct attention *a, int row, int size,
                             const float *rotated)
{
    double sum = 0, mean[WIDTH] = {0};
    for (int entry = 0; entry < a->visible[row]; entry++) {
        double weight = exp2(exact_dot(a->queries[row], a->keys[entry], size));
        sum += weight;
        for (int i = 0; i < size; i++)
            mean[i] += weight * a->values[entry][i];
    }
    for (int i = 0; i < size; i++) {
        double exact = 0;
        for (int j = 0; j < BLOCK; j++)
            exact += (__builtin_parity(i & j) ? -0.125 : 0.125) * mean[i - i % BLOCK + j] / sum;
        record(results, rotated[i], exact);
    }
}

static void try_attend(struct results *results, const struct kernels *kernels,
                       const struct trial *trial)
{
    static struct attention a;
    static struct partial together[ROWS], apart[2];
    alignas(64) static float mean[WIDTH], mean_apart[WIDTH];
    struct random random = {2};
    int size = trial->blocks * BLOCK;
    memset(&a, 0, sizeof a);
    fill((float *)a.keys, ENTRIES * WIDTH, &random, trial->extreme);
    fill((float *)a.values, ENTRIES * WIDTH, &random, trial->extreme);
    store_entries(&a, kernels, trial);
    for (int row = 0; row < ROWS; row++) {
        fill(a.queries[row], size, &random, trial->extreme);
        for (int i = 0; i < size; i++)
            a.queries[row][i] *= 2 / sqrtf((float)size);
        kernels->encode((char *)a.operand + row * operand_bytes(trial->format, trial->blocks),
                        trial->format, a.queries[row], trial->blocks);
        a.visible[row] = MIN(1 + 32 * row - row % 3, ENTRIES);
        together[row].sum = 0;
    }
    attend_segment(together, &a, kernels, trial, 0, ROWS, 0);
    attend_segment(together, &a, kernels, trial, 0, ROWS, SEGMENT_BLOCKS);
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < 2; i++) {
            apart[i].sum = 0;
            attend_segment(&apart[i], &a, kernels, trial, row, 1, i * SEGMENT_BLOCKS);
        }
        kernels->merge(&apart[0], &apart[1], trial->blocks);
        kernels->encode_mean(mean, FORMAT_F32, &together[row], trial->blocks);
        kernels->encode_mean(mean_apart, FORMAT_F32, &apart[0], trial->blocks);
        results->unstable |= !same_bits(mean, mean_apart, size * sizeof *mean);
        record_attention(results, &a, row, size, mean);
    }
}

static void try_layer_rows(struct results *results, const struct kernels *kernels,
                           const struct trial *trial)
{
    (void)trial;
    alignas(64) static float x[WIDTH], y[WIDTH], normalised[WIDTH], added[WIDTH], turned[WIDTH],
        gated[WIDTH];
    struct random random = {3};
    fill(x, WIDTH, &random, false);
    fill(y, WIDTH, &random, false);
    kernels->normalise(normalised, x, y, WIDTH, 0.25F);
    kernels->add_scaled(memcpy(added, x, sizeof x), y, 3, BLOCKS);
    kernels->rope(memcpy(turned, x, sizeof x), y, 2, BLOCKS);
    kernels->swiglu(memcpy(gated, x, sizeof x), y, BLOCKS);
    record(results, kernels->dot(x, y, BLOCKS), exact_dot(x, y, WIDTH));
    for (int i = 0, half = WIDTH / 2; i < WIDTH; i++) {
        double partner = i < half ? -x[i + half] : x[i - half];
        record(results, normalised[i], x[i] * y[i] / sqrt(exact_dot(x, x, WIDTH) / WIDTH + 0.25));
        record(results, added[i], x[i] + 3.0 * y[i]);
        record(results, turned[i], 2 * (x[i] * y[i % half] + partner * y[half + i % half]));
        record(results, gated[i], x[i] * y[i] / (1 + exp(-(double)x[i])));
    }
    gated[0] = -1000;
    gated[1] = 1000;
    kernels->swiglu(gated, y, 1);
    record(results, gated[0], 0);
    record(results, gated[1] / 1000, y[1]);
}

static void try_softmax_rows(struct results *results, const struct kernels *kernels,
                             const struct trial *trial)
{
    (void)trial;
    alignas(64) static float x[WIDTH], powers[WIDTH], maxima[BLOCKS], masses[BLOCKS];
    struct random random = {4};
    fill(x, WIDTH, &random, false);
    x[5] = -INFINITY;
    x[70] = -500;
    float most = kernels->block_maxima(maxima, x, BLOCKS);
    float total = kernels->block_masses(masses, x, BLOCKS, 1, 0.5F);
    float sum = kernels->exponentiate(memcpy(powers, x, sizeof x), BLOCKS, 1, 0.5F);
    double exact_most = -INFINITY, exact_total = 0;
    for (int block = 0; block < BLOCKS; block++) {
        double maximum = -INFINITY, mass = 0;
        for (int i = block * BLOCK; i < (block + 1) * BLOCK; i++) {
            record(results, powers[i], exp((x[i] - 1.0) / 2));
            maximum = fmax(maximum, x[i]);
            mass += exp((x[i] - 1.0) / 2);
        }
        record(results, maxima[block], maximum);
        record(results, masses[block] / BLOCK, mass / BLOCK);
        exact_most = fmax(exact_most, maximum);
        exact_total += mass;
    }
    record(results, most, exact_most);
    record(results, total / WIDTH, exact_total / WIDTH);
    record(results, sum / WIDTH, exact_total / WIDTH);
}

static void try_energy(struct results *results, const struct kernels *kernels,
                       const struct trial *trial)
{
    (void)trial;
    alignas(64) float x[BLOCK], energy[BLOCK] = {0};
    struct int8_block block;
    struct random random = {5};
    fill(x, BLOCK, &random, false);
    kernels->encode(&block, FORMAT_INT8, x, 1);
    kernels->add_energy(energy, &block);
    kernels->add_energy(energy, &block);
    for (int i = 0; i < BLOCK; i++)
        record(results, energy[i], 2.0 * x[i] * x[i]);
}

static const struct trial trials[] = {
    {"multiply f32", try_multiply, 1e-6, 1e-6, FORMAT_F32, BLOCKS, false},
    {"multiply int8", try_multiply, 0.011, 1e-6, FORMAT_INT8, BLOCKS, false},
    {"multiply int8, extreme", try_multiply, 1e-6, 1e-6, FORMAT_INT8, BLOCKS, true},
    {"multiply int4", try_multiply, 0.1, 1e-6, FORMAT_INT4, BLOCKS, false},
    {"attend f32", try_attend, 2e-6, 2e-6, FORMAT_F32, 1, false},
    {"attend f32, wide head", try_attend, 2e-6, 2e-6, FORMAT_F32, BLOCKS, false},
    {"attend int8", try_attend, 0.02, 0.015, FORMAT_INT8, 1, false},
    {"attend int8, wide head", try_attend, 0.02, 0.015, FORMAT_INT8, BLOCKS, false},
    {"attend int8, extreme", try_attend, 0.005, 0.005, FORMAT_INT8, 1, true},
    {"norm, sum, RoPE and SwiGLU", try_layer_rows, 3e-7, 3e-7, FORMAT_F32, BLOCKS, false},
    {"maxima and exponentials", try_softmax_rows, 3e-7, 3e-7, FORMAT_F32, BLOCKS, false},
    {"energy", try_energy, 0.015, 1e-6, FORMAT_INT8, 1, false},
};

static bool passes(const struct trial *trial, const struct kernels *kernels)
{
    static struct results results, plain;
    results = plain = (struct results){0};
    trial->run(&plain, &kernels_plain, trial);
    trial->run(&results, kernels, trial);
    double size = 0, from_exact = 0, from_plain = 0;
    for (int i = 0; i < results.count; i++) {
        size += pow(results.exact[i], 2);
        from_exact += pow(results.got[i] - results.exact[i], 2);
        from_plain += pow(results.got[i] - plain.got[i], 2);
    }
    from_exact = sqrt(from_exact / size);
    from_plain = sqrt(from_plain / size);
    bool passed =
        from_exact <= trial->exact_error && from_plain <= trial->plain_error && !results.unstable;
    printf("%-4s %-6s %-28s %.1e from exact, %.1e from plain C%s\n", passed ? "ok" : "FAIL",
           kernels->name, trial->name, from_exact, from_plain,
           results.unstable ? ", bits depend on the rows" : "");
    return passed;
}

/* An argument names the level that must be the best here. */
int main(int argc, char **argv)
{
    int passed = 0, run = 0;
    for (int level = 0; kernels_level(level); level++)
        for (size_t i = 0; i < COUNT_OF(trials); i++, run++)
            passed += passes(&trials[i], kernels_level(level));
    bool as_expected = argc < 2 || strcmp(argv[1], kernels_best()->name) == 0;
    printf("The best level here is %s.\n", kernels_best()->name);
    printf("kernels: %d passed, %d failed\n", passed, run - passed + !as_expected);
    return passed == run && as_expected ? EXIT_SUCCESS : EXIT_FAILURE;
}
