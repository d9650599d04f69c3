#include "engine/adapt/scorer.h"

#include "engine/adapt/lesson.h"
#include "engine/kernels/kernels.h"

#include <cblas.h>

enum { EXITED_TOKENS = 4 * SPAN_TOKENS };

struct scorer *scorer_new(const struct stack_spec *spec, int exit_layer)
{
    int lists = spec->layers * spec->kv_heads, width = ROUND_UP(spec->width, BLOCK);
    int exit_lists = exit_layer ? lists - exit_layer * spec->kv_heads : 0;
    size_t size = (size_t)(lists + 2 * exit_lists) * width + ROUND_UP(lists + exit_lists, BLOCK);
    struct scorer *scorer = aligned_alloc(64, sizeof *scorer + size * sizeof(float));
    if (!scorer)
        return NULL;
    *scorer = (struct scorer){spec, exit_layer, lists, exit_lists, width, .size = size};
    scorer->weights = memset(scorer->values, 0, size * sizeof(float));
    scorer->exit_weights = scorer->weights + (size_t)lists * width;
    scorer->biases = scorer->exit_weights + (size_t)2 * exit_lists * width;
    scorer->exit_biases = scorer->biases + lists;
    return scorer;
}

/* What one layer's inputs add to the scores of some lists, for some tokens. */
struct term {
    int layer, first_token, tokens, first_list, lists;
    float *weights, *biases;
    int stride;
    bool starts; /* it is the first for these scores */
};

static int count_terms(const struct scorer *scorer)
{
    return scorer->spec->layers + (scorer->exit_layer ? 2 : 0);
}

/* One for each layer, and then the two halves of the exit map's inputs. */
static struct term term_of(const struct scorer *scorer, int index)
{
    int heads = scorer->spec->kv_heads, half = index - scorer->spec->layers;
    if (half >= 0)
        return (struct term){
            .layer = half ? 0 : scorer->exit_layer,
            .tokens = EXITED_TOKENS,
            .first_list = scorer->exit_layer * heads,
            .lists = scorer->exit_lists,
            .weights = scorer->exit_weights + half * scorer->width,
            .biases = scorer->exit_biases,
            .stride = 2 * scorer->width,
            .starts = !half,
        };
    int exited = scorer->exit_layer && index >= scorer->exit_layer ? EXITED_TOKENS : 0;
    return (struct term){
        .layer = index,
        .first_token = exited,
        .tokens = LESSON_OLD - exited,
        .first_list = index * heads,
        .lists = heads,
        .weights = scorer->weights + (size_t)index * heads * scorer->width,
        .biases = scorer->biases + index * heads,
        .stride = scorer->width,
        .starts = true,
    };
}

static size_t first_input(const struct scorer *scorer, const struct term *term)
{
    return ((size_t)term->layer * LESSON_OLD + term->first_token) * scorer->width;
}

static size_t first_score(const struct term *term)
{
    return (size_t)term->first_list * LESSON_OLD + term->first_token;
}

void scorer_forward(float *scores, const struct scorer *scorer, const float *inputs)
{
    for (int i = 0; i < count_terms(scorer); i++) {
        struct term term = term_of(scorer, i);
        float *out = scores + first_score(&term);
        for (int list = 0; term.starts && list < term.lists; list++)
            for (int token = 0; token < term.tokens; token++)
                out[list * LESSON_OLD + token] = term.biases[list];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, term.lists, term.tokens, scorer->width,
                    1, term.weights, term.stride, inputs + first_input(scorer, &term),
                    scorer->width, 1, out, LESSON_OLD);
    }
}

void scorer_backward(struct scorer *gradient, const float *d_scores, const float *inputs)
{
    for (int i = 0; i < count_terms(gradient); i++) {
        struct term term = term_of(gradient, i);
        const float *d_out = d_scores + first_score(&term);
        for (int list = 0; term.starts && list < term.lists; list++)
            for (int token = 0; token < term.tokens; token++)
                term.biases[list] += d_out[list * LESSON_OLD + token];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, term.lists, gradient->width,
                    term.tokens, 1, d_out, LESSON_OLD, inputs + first_input(gradient, &term),
                    gradient->width, 1, term.weights, term.stride);
    }
}

void scorer_sum_rows(float *sum, const struct scorer *scorer)
{
    for (int i = 0; i < count_terms(scorer); i++) {
        struct term term = term_of(scorer, i);
        for (int list = 0; term.layer && list < term.lists; list++, term.weights += term.stride)
            cblas_saxpy(scorer->width, 1, term.weights, 1, sum, 1);
    }
}

void scorer_add_to_rows(struct scorer *scorer, const float *row)
{
    for (int i = 0; i < count_terms(scorer); i++) {
        struct term term = term_of(scorer, i);
        for (int list = 0; term.layer && list < term.lists; list++, term.weights += term.stride)
            cblas_saxpy(scorer->width, 1, row, 1, term.weights, 1);
    }
}

void scorer_substitute(struct scorer *scorer, const float *scales, const float *shifts)
{
    for (int i = 0; i < count_terms(scorer); i++) {
        struct term term = term_of(scorer, i);
        size_t first = (size_t)term.layer * scorer->width;
        for (int list = 0; list < term.lists; list++, term.weights += term.stride) {
            term.biases[list] += cblas_sdot(scorer->width, term.weights, 1, shifts + first, 1);
            for (int input = 0; input < scorer->width; input++)
                term.weights[input] *= scales[first + input];
        }
    }
}
