/* Sampling with the meanings and the order of `transformers`: penalties, temperature, top-k, top-p,
 * min-p, typical-p. Nothing sorts the vocabulary, and no token is left out for speed.
 *
 * Logits are read in blocks, and a block's maximum tells when it can be skipped. Top-p does not
 * look for the nucleus: it draws a token, and accepts it if those ahead of it weigh less than
 * top_p. If not, the nucleus lies among those, and it draws again from them alone. Top-k and
 * typical-p do need their whole set, so they list candidates and select. */
#include "engine/sample/sampler.h"

#include "engine/base/random.h"
#include "engine/kernels/kernels.h"
#include "engine/sample/selection.h"

#include <float.h>

struct sampler {
    const struct kernels *kernels;
    int vocabulary, blocks;
    float *maxima, *masses;       /* by block */
    struct candidate *candidates; /* room for every token */
    struct scored_token *saved;   /* the logits that penalties replaced */
    int *uses;                    /* by token; zero between calls */
};

/* A token's weight is exp((logit - peak) * scale). */
struct row {
    const float *logits;
    float peak, scale;
    int32_t best;
};

/* The tokens with a larger logit, and those with an equal one and a smaller id. */
struct cutoff {
    float logit;
    int32_t id;
};

struct sampler *sampler_new(int vocabulary, const struct kernels *kernels)
{
    CLEANUP(sampler_free) struct sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler)
        return NULL;
    sampler->kernels = kernels;
    sampler->vocabulary = vocabulary;
    sampler->blocks = DIV_UP(vocabulary, BLOCK);
    sampler->maxima = calloc(sampler->blocks, sizeof *sampler->maxima);
    sampler->masses = calloc(sampler->blocks, sizeof *sampler->masses);
    sampler->candidates = calloc(vocabulary, sizeof *sampler->candidates);
    sampler->saved = calloc(vocabulary, sizeof *sampler->saved);
    sampler->uses = calloc(vocabulary, sizeof *sampler->uses);
    if (!sampler->maxima || !sampler->masses || !sampler->candidates || !sampler->saved ||
        !sampler->uses)
        return NULL;
    return TAKE(sampler);
}

void sampler_free(struct sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->maxima);
    free(sampler->masses);
    free(sampler->candidates);
    free(sampler->saved);
    free(sampler->uses);
    free(sampler);
}

/* Returns how many logits it changed and saved. */
static int penalise(struct sampler *sampler, const struct sampling *sampling, float *logits,
                    const int32_t *tokens, int prompt_tokens, int count)
{
    float repetition = sampling->repetition_penalty;
    if (repetition == 1 && sampling->frequency_penalty == 0 && sampling->presence_penalty == 0)
        return 0;
    int saved = 0;
    for (int i = repetition == 1 ? prompt_tokens : 0; i < count; i++) {
        int32_t id = tokens[i];
        if (!sampler->uses[id]) {
            sampler->uses[id] = 1; /* one more than its uses in the reply */
            sampler->saved[saved++] = (struct scored_token){id, logits[id]};
        }
        sampler->uses[id] += i >= prompt_tokens;
    }
    for (int i = 0; i < saved; i++) {
        int32_t id = sampler->saved[i].id;
        int uses = sampler->uses[id] - 1;
        logits[id] = logits[id] < 0 ? logits[id] * repetition : logits[id] / repetition;
        if (uses)
            logits[id] -= (float)uses * sampling->frequency_penalty + sampling->presence_penalty;
        sampler->uses[id] = 0;
    }
    return saved;
}

static int block_end(const struct sampler *sampler, int block)
{
    return MIN((block + 1) * BLOCK, sampler->vocabulary);
}

/* Fills the sampler's maxima. If NaNs hide the peak, the best token is 0. */
static struct row read_row(struct sampler *sampler, const float *logits, float scale)
{
    struct row row = {.logits = logits, .scale = scale};
    row.peak = sampler->kernels->block_maxima(sampler->maxima, logits, sampler->blocks);
    int block = 0;
    while (block < sampler->blocks - 1 && sampler->maxima[block] != row.peak)
        block++;
    for (int id = block_end(sampler, block) - 1; id >= block * BLOCK; id--)
        if (logits[id] == row.peak)
            row.best = id;
    return row;
}

static float weight_of(const struct row *row, float logit)
{
    return expf((logit - row->peak) * row->scale);
}

static bool passes(struct cutoff cutoff, float logit, int32_t id)
{
    return (logit > cutoff.logit) | ((logit == cutoff.logit) & (id < cutoff.id));
}

static float min_p_logit(const struct row *row, float min_p)
{
    return min_p > 0 ? row->peak + logf(MIN(min_p, 1)) / row->scale : -INFINITY;
}

/* Both fill the sampler's masses and return their sum. */
static double weigh_all(struct sampler *sampler, const struct row *row)
{
    return sampler->kernels->block_masses(sampler->masses, row->logits, sampler->blocks, row->peak,
                                          row->scale);
}

static double weigh_passing(struct sampler *sampler, const struct row *row, struct cutoff cutoff)
{
    double total = 0;
    for (int block = 0; block < sampler->blocks; block++) {
        sampler->masses[block] = 0;
        if (sampler->maxima[block] < cutoff.logit)
            continue;
        _Alignas(64) float passing[BLOCK];
        const float *logits = row->logits + (size_t)block * BLOCK;
        for (int i = 0; i < BLOCK; i++)
            passing[i] = passes(cutoff, logits[i], block * BLOCK + i) ? logits[i] : -INFINITY;
        total += sampler->kernels->block_masses(&sampler->masses[block], passing, 1, row->peak,
                                                row->scale);
    }
    return total;
}

/* The token at `point` along the masses. Should rounding carry it past the end, the best one. */
static int32_t locate(const struct sampler *sampler, const struct row *row, struct cutoff cutoff,
                      double point)
{
    int block = 0;
    while (block < sampler->blocks && point >= sampler->masses[block])
        point -= sampler->masses[block++];
    for (int id = block * BLOCK; id < block_end(sampler, block); id++) {
        if (passes(cutoff, row->logits[id], id))
            point -= weight_of(row, row->logits[id]);
        if (point < 0)
            return id;
    }
    return row->best;
}

static int32_t draw_from_blocks(struct sampler *sampler, const struct sampling *sampling,
                                const struct row *row, struct random *random)
{
    struct cutoff cutoff = {min_p_logit(row, sampling->min_p), INT32_MAX};
    double mass = weigh_all(sampler, row), nucleus = sampling->top_p * mass;
    if (sampling->min_p > 0)
        mass = weigh_passing(sampler, row, cutoff);
    for (;;) {
        int32_t id = locate(sampler, row, cutoff, random_uniform(random) * mass);
        if (sampling->top_p >= 1 || id == row->best)
            return id;
        cutoff = (struct cutoff){row->logits[id], id};
        mass = weigh_passing(sampler, row, cutoff);
        if (mass < nucleus)
            return id;
    }
}

/* Lists the tokens whose logit is at least `lowest`, keyed by it and weighing 1. */
static int list_from(struct sampler *sampler, const float *logits, float lowest)
{
    int count = 0;
    for (int block = 0; block < sampler->blocks; block++) {
        if (sampler->maxima[block] < lowest)
            continue;
        for (int id = block * BLOCK, end = block_end(sampler, block); id < end; id++)
            if (logits[id] >= lowest)
                sampler->candidates[count++] = (struct candidate){logits[id], 1, id};
    }
    return count;
}

/* Keeps those whose key is at least `lowest`. */
static int keep_from(struct candidate *candidates, int count, float lowest)
{
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (candidates[i].key >= lowest)
            candidates[kept++] = candidates[i];
    return kept;
}

/* Like candidates_select(), but keeps all that tie with the last. */
static int select_with_ties(struct candidate *candidates, int count, double target)
{
    int kept = candidates_select(candidates, count, target);
    return kept ? kept + keep_from(candidates + kept, count - kept, candidates[kept - 1].key) : 0;
}

/* Lists the best `k` tokens and their ties. None is below the k-th best of the blocks' maxima. */
static int list_best(struct sampler *sampler, const float *logits, int k)
{
    struct candidate *candidates = sampler->candidates;
    float lowest = -INFINITY;
    if (k <= sampler->blocks) {
        for (int block = 0; block < sampler->blocks; block++)
            candidates[block] = (struct candidate){sampler->maxima[block], 1, block};
        lowest = candidates[candidates_select(candidates, sampler->blocks, k) - 1].key;
    }
    return select_with_ties(candidates, list_from(sampler, logits, lowest), k);
}

static double total_weight(const struct candidate *candidates, int count)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += candidates[i].weight;
    return total;
}

/* A token's surprise is as far from the entropy as its logit is from the mean logit. */
static int keep_typical(struct candidate *candidates, int count, float typical_p)
{
    double total = total_weight(candidates, count), moment = 0;
    for (int i = 0; i < count; i++)
        if (candidates[i].weight > 0)
            moment += (double)candidates[i].weight * candidates[i].key;
    double mean = moment / total;
    for (int i = 0; i < count; i++)
        candidates[i].key = (float)-fabs(candidates[i].key - mean);
    return select_with_ties(candidates, count, typical_p * total);
}

/* Lists the best tokens, enough of them to weigh `mass`, and seldom many more. */
static int list_weighing(struct sampler *sampler, const struct row *row, double mass)
{
    for (int depth = 4; depth <= 16; depth += 2) {
        struct cutoff cutoff = {row->peak - (float)depth / row->scale, INT32_MAX};
        if (weigh_passing(sampler, row, cutoff) > mass * (1 + 1e-5))
            return list_from(sampler, row->logits, cutoff.logit);
    }
    return list_from(sampler, row->logits, -FLT_MAX);
}

static int32_t draw_from_list(struct sampler *sampler, const struct sampling *sampling,
                              const struct row *row, struct random *random)
{
    struct candidate *candidates = sampler->candidates;
    double total = 0; /* of what top-p chooses from */
    int count;
    if (sampling->top_k > 0) {
        count = list_best(sampler, row->logits, sampling->top_k);
    } else if (sampling->top_p < 1) {
        total = weigh_all(sampler, row);
        count = list_weighing(sampler, row, sampling->top_p * total);
    } else {
        count = list_from(sampler, row->logits, fmaxf(min_p_logit(row, sampling->min_p), -FLT_MAX));
    }
    for (int i = 0; i < count; i++)
        candidates[i].weight = weight_of(row, candidates[i].key);
    if (sampling->top_k > 0)
        total = total_weight(candidates, count);
    if (sampling->top_p < 1)
        count = candidates_select(candidates, count, sampling->top_p * total);
    if (sampling->min_p > 0)
        count = keep_from(candidates, count, min_p_logit(row, sampling->min_p));
    if (sampling->typical_p < 1)
        count = keep_typical(candidates, count, sampling->typical_p);

    double point = random_uniform(random) * total_weight(candidates, count);
    for (int i = 0; i < count; i++) {
        point -= candidates[i].weight;
        if (point < 0)
            return candidates[i].id;
    }
    return row->best;
}

static int32_t choose(struct sampler *sampler, const struct sampling *sampling, const float *logits,
                      int position)
{
    /* A scale of zero or infinity would make NaNs of the padding or of the peak. */
    struct row row = read_row(sampler, logits, 1 / CLAMP(sampling->temperature, 1e-30F, 1e30F));
    if (sampling->temperature <= 0 || !isfinite(row.peak))
        return row.best;

    /* Hashed twice, so that neighbouring seeds and positions share no draws. */
    struct random random = {sampling->seed};
    random.state = random_next(&random) + (uint64_t)position;
    random.state = random_next(&random);
    bool cuts_to_k = sampling->top_k > 0 && sampling->top_k < sampler->vocabulary;
    return cuts_to_k || sampling->typical_p < 1
               ? draw_from_list(sampler, sampling, &row, &random)
               : draw_from_blocks(sampler, sampling, &row, &random);
}

int32_t sampler_pick(struct sampler *sampler, const struct sampling *sampling, float *logits,
                     const int32_t *tokens, int prompt_tokens, int count)
{
    int saved = penalise(sampler, sampling, logits, tokens, prompt_tokens, count);
    int32_t token = choose(sampler, sampling, logits, count);
    for (int i = 0; i < saved; i++)
        logits[sampler->saved[i].id] = sampler->saved[i].logprob;
    return token;
}

/* JSON has no word for an infinity or a NaN. */
static float finite_logprob(const struct row *row, float logit, float log_total)
{
    return fmaxf(logit - row->peak - log_total, -FLT_MAX);
}

static int compare_candidates(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    return candidate_precedes(*second, *first) - candidate_precedes(*first, *second);
}

float sampler_score(struct sampler *sampler, const float *logits, int32_t token,
                    struct scored_token *top, int top_count)
{
    struct row row = read_row(sampler, logits, 1);
    /* The peak alone weighs 1, though a kernel's exponential may round below that. */
    double total = weigh_all(sampler, &row);
    float log_total = total < 1 ? 0 : (float)log(total);
    if (top_count > 0) {
        struct candidate *best = sampler->candidates;
        int count = candidates_select(best, list_best(sampler, logits, top_count), top_count);
        qsort(best, count, sizeof *best, compare_candidates);
        for (int i = 0; i < top_count; i++) {
            int32_t id = i < count ? best[i].id : row.best; /* NaNs are never listed */
            top[i] = (struct scored_token){id, finite_logprob(&row, logits[id], log_total)};
        }
    }
    return finite_logprob(&row, logits[token], log_total);
}
