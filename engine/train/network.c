/* The decoder's rows are every summary, and then one row to predict each token: the separator for a
 * chunk's first token, and the token before for the others. A chunk's last token predicts nothing
 * and nothing that does sees it, so it has no row. A dense model has only its tokens' rows. */
#include "engine/train/network.h"

#include "engine/train/ops.h"
#include "engine/train/tape.h"

#include <cblas.h>
#include <string.h>

/* LEADING_ROWS come before a chunk's tokens in the compressor. Logits exist for LOGIT_ROWS rows at
 * a time, so that a large vocabulary takes little memory. */
enum { LEADING_ROWS = 2, LOGIT_ROWS = 256 };

/* The row of an embedding that an input row is; WEIGHT_SUMMARY for one that is computed. */
struct origin {
    enum weight weight;
    int row;
};

struct network {
    const struct model_spec *spec;
    int vocabulary;
    struct arena arena;
    struct tape tapes[2]; /* by enum stack, as are the origins */
    struct origin *origins[2];
    float *logits;
    float *flat, *d_flat;             /* the compressor's outputs for tokens alone */
    float *projection, *d_projection; /* WEIGHT_SUMMARY at this chunk size */
};

static void place_stack(struct network *network, enum stack stack, int rows, int positions)
{
    const struct model_spec *spec = network->spec;
    tape_place(&network->tapes[stack], &network->arena,
               stack == STACK_DECODER ? &spec->decoder : &spec->compressor,
               (struct tape_limits){.rows = rows, .positions = positions});
    ARENA_PLACE(&network->arena, network->origins[stack], rows);
}

static void place(struct network *network, int capacity)
{
    const struct model_spec *spec = network->spec;
    struct arena *arena = &network->arena;
    ARENA_PLACE(arena, network->logits, (size_t)LOGIT_ROWS * ROUND_UP(network->vocabulary, BLOCK));
    if (!spec->summarises) {
        place_stack(network, STACK_DECODER, capacity, capacity);
        return;
    }
    int chunks = DIV_UP(capacity, spec->chunk_sizes[0]);
    int positions = LEADING_ROWS + spec->largest_chunk;
    place_stack(network, STACK_DECODER, capacity + chunks, positions);
    place_stack(network, STACK_COMPRESSOR, capacity + LEADING_ROWS * chunks, positions);
    size_t width = spec->compressor.width;
    ARENA_PLACE(arena, network->flat, capacity * width);
    ARENA_PLACE(arena, network->d_flat, capacity * width);
    ARENA_PLACE(arena, network->projection, spec->largest_chunk * width * spec->decoder.width);
    ARENA_PLACE(arena, network->d_projection, spec->largest_chunk * width * spec->decoder.width);
}

int network_open(struct network **out, const struct model_spec *spec, int capacity, int vocabulary,
                 struct error *err)
{
    CLEANUP(network_close) struct network *network = calloc(1, sizeof *network);
    if (!network)
        return error_memory(err);
    network->spec = spec;
    network->vocabulary = vocabulary;
    place(network, capacity);
    TRY(arena_map(&network->arena, err));
    place(network, capacity);
    openblas_set_num_threads(1);
    *out = TAKE(network);
    return 0;
}

void network_close(struct network *network)
{
    if (network)
        arena_release(&network->arena);
    free(network);
}

size_t network_bytes(const struct network *network)
{
    return network->arena.used;
}

static void add_row(struct network *network, enum stack stack, struct origin origin,
                    struct sight sight)
{
    struct tape *tape = &network->tapes[stack];
    network->origins[stack][tape->rows] = origin;
    tape->sights[tape->rows++] = sight;
}

static void arrange_dense(struct network *network, struct sequence sequence)
{
    for (int i = 0; i < sequence.count - 1; i++)
        add_row(network, STACK_DECODER, (struct origin){WEIGHT_EMBEDDING, sequence.tokens[i]},
                (struct sight){.position = i, .end = i + 1});
}

/* The last chunk's summary would predict nothing. */
static int summarised_chunks(struct sequence sequence)
{
    return (sequence.count - 1) / sequence.chunk_size;
}

static void arrange_decoder(struct network *network, struct sequence sequence)
{
    int size = sequence.chunk_size, summaries = summarised_chunks(sequence) + 1;
    for (int i = 0; i < summaries; i++)
        add_row(network, STACK_DECODER,
                (struct origin){i ? WEIGHT_SUMMARY : WEIGHT_FIRST_SUMMARY, __builtin_ctz(size)},
                (struct sight){.end = i + 1});
    for (int i = 0; i < sequence.count; i++) {
        int offset = i % size, row = summaries + i;
        struct origin origin = offset ? (struct origin){WEIGHT_EMBEDDING, sequence.tokens[i - 1]}
                                      : (struct origin){WEIGHT_SEPARATOR, 0};
        add_row(network, STACK_DECODER, origin,
                (struct sight){1 + offset, i / size + 1, row - offset, row + 1});
    }
}

static void arrange_compressor(struct network *network, struct sequence sequence)
{
    int size = sequence.chunk_size, rows = LEADING_ROWS + size;
    for (int chunk = 0; chunk < summarised_chunks(sequence); chunk++) {
        const struct origin leading[] = {{WEIGHT_CHUNK_SIZE, __builtin_ctz(size)},
                                         {WEIGHT_CHUNK_NUMBER, chunk}};
        for (int i = 0; i < rows; i++) {
            int token = chunk * size + i - LEADING_ROWS;
            add_row(network, STACK_COMPRESSOR,
                    i < LEADING_ROWS ? leading[i]
                                     : (struct origin){WEIGHT_EMBEDDING, sequence.tokens[token]},
                    (struct sight){i, 0, chunk * rows, (chunk + 1) * rows});
        }
    }
}

/* Embeds the rows and runs the stack. */
static void stack_forward(struct network *network, enum stack stack, const struct bank *weights)
{
    struct tape *tape = &network->tapes[stack];
    size_t width = tape->spec->width;
    for (int i = 0; i < tape->rows; i++) {
        struct origin origin = network->origins[stack][i];
        if (origin.weight != WEIGHT_SUMMARY)
            memcpy(tape->input + i * width,
                   weights->stacks[stack]->of[origin.weight] + origin.row * width,
                   width * sizeof(float));
    }
    tape_forward(tape, weights->stacks[stack]);
}

static void stack_backward(struct network *network, enum stack stack, struct bank *gradients,
                           const struct bank *weights)
{
    struct tape *tape = &network->tapes[stack];
    size_t width = tape->spec->width;
    tape_backward(tape, gradients->stacks[stack], weights->stacks[stack]);
    for (int i = 0; i < tape->rows; i++) {
        struct origin origin = network->origins[stack][i];
        float *table = gradients->stacks[stack]->of[origin.weight];
        if (origin.weight != WEIGHT_SUMMARY && table)
            tape->kernels->add_scaled(table + origin.row * width, tape->d_input + i * width, 1,
                                      tape->spec->width / BLOCK);
    }
}

static struct linear summary_shape(const struct model_spec *spec, struct sequence sequence)
{
    return linear_shape(summarised_chunks(sequence), sequence.chunk_size * spec->compressor.width,
                        spec->decoder.width);
}

/* Writes the summaries into the decoder's input, from its second row on. */
static void summaries_forward(struct network *network, const struct bank *weights,
                              struct sequence sequence)
{
    const struct model_spec *spec = network->spec;
    struct linear shape = summary_shape(spec, sequence);
    size_t inputs = shape.inputs, leading = (size_t)LEADING_ROWS * spec->compressor.width;
    stack_forward(network, STACK_COMPRESSOR, weights);
    const float *output = network->tapes[STACK_COMPRESSOR].output;
    for (int i = 0; i < shape.rows; i++, output += leading + inputs)
        memcpy(network->flat + i * inputs, output + leading, inputs * sizeof *output);
    shrink_forward(network->projection, weights->stacks[STACK_COMPRESSOR]->of[WEIGHT_SUMMARY],
                   inputs * shape.outputs, spec->largest_chunk / sequence.chunk_size);
    linear_forward(network->tapes[STACK_DECODER].input + shape.outputs, STORE, network->flat,
                   network->projection, shape);
}

static void summaries_backward(struct network *network, struct bank *gradients,
                               const struct bank *weights, struct sequence sequence)
{
    const struct model_spec *spec = network->spec;
    struct linear shape = summary_shape(spec, sequence);
    size_t inputs = shape.inputs, leading = (size_t)LEADING_ROWS * spec->compressor.width;
    float *d_stored = gradients->stacks[STACK_COMPRESSOR]->of[WEIGHT_SUMMARY];
    memset(network->d_projection, 0, inputs * shape.outputs * sizeof(float));
    linear_backward(network->d_flat, network->d_projection,
                    network->tapes[STACK_DECODER].d_input + shape.outputs, network->flat,
                    network->projection, shape);
    if (d_stored)
        shrink_backward(d_stored, network->d_projection, inputs * shape.outputs,
                        spec->largest_chunk / sequence.chunk_size);
    float *d_output = network->tapes[STACK_COMPRESSOR].d_output;
    for (int i = 0; i < shape.rows; i++, d_output += leading + inputs) {
        memset(d_output, 0, leading * sizeof *d_output);
        memcpy(d_output + leading, network->d_flat + i * inputs, inputs * sizeof *d_output);
    }
    stack_backward(network, STACK_COMPRESSOR, gradients, weights);
}

/* The output layer and the loss; with `gradients`, their backward pass too. The decoder's last rows
 * are those that predict tokens 1 and on. */
static double score(struct network *network, struct bank *gradients, float scale,
                    const struct bank *weights, struct sequence sequence)
{
    struct tape *tape = &network->tapes[STACK_DECODER];
    const float *matrix = weights->stacks[STACK_DECODER]->of[WEIGHT_OUTPUT];
    int targets = sequence.count - 1, width = tape->spec->width, vocabulary = network->vocabulary;
    size_t at = (size_t)(tape->rows - targets) * width;
    memset(tape->d_output, 0, at * sizeof(float));
    double loss = 0;
    for (int done = 0; done < targets; done += LOGIT_ROWS, at += (size_t)LOGIT_ROWS * width) {
        struct linear shape = {MIN(LOGIT_ROWS, targets - done), width, vocabulary,
                               ROUND_UP(vocabulary, BLOCK)};
        linear_forward(network->logits, STORE, tape->output + at, matrix, shape);
        for (int i = 0; i < shape.rows; i++)
            loss += cross_entropy(network->logits + (size_t)i * shape.stride, vocabulary,
                                  sequence.tokens[1 + done + i], scale, tape->kernels);
        if (gradients)
            linear_backward(tape->d_output + at,
                            gradients->stacks[STACK_DECODER]->of[WEIGHT_OUTPUT], network->logits,
                            tape->output + at, matrix, shape);
    }
    return loss;
}

static void forward(struct network *network, const struct bank *weights, struct sequence sequence)
{
    network->tapes[STACK_DECODER].rows = network->tapes[STACK_COMPRESSOR].rows = 0;
    if (network->spec->summarises) {
        arrange_compressor(network, sequence);
        arrange_decoder(network, sequence);
    } else {
        arrange_dense(network, sequence);
    }
    if (network->tapes[STACK_COMPRESSOR].rows)
        summaries_forward(network, weights, sequence);
    stack_forward(network, STACK_DECODER, weights);
}

double network_loss(struct network *network, const struct bank *weights, struct sequence sequence)
{
    forward(network, weights, sequence);
    return score(network, NULL, 1, weights, sequence);
}

double network_gradient(struct network *network, struct bank *gradients, float scale,
                        const struct bank *weights, struct sequence sequence)
{
    forward(network, weights, sequence);
    double loss = score(network, gradients, scale, weights, sequence);
    stack_backward(network, STACK_DECODER, gradients, weights);
    if (network->tapes[STACK_COMPRESSOR].rows)
        summaries_backward(network, gradients, weights, sequence);
    return loss;
}
