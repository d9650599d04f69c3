/* Each distinct word is a linked list of symbols, and each pair lists where it occurs, so a merge
 * costs only what it changes. A pair is made in one round and its count never rises after that. So
 * the queue is a bucket for each count, and a pair whose count fell is moved when it is reached. */
#include "engine/train/merges.h"

#include "engine/base/macros.h"
#include "engine/model/arena.h"

/* Links are indices, and 0 is none. */
struct symbol {
    int32_t token, weight, previous, next;
    int32_t pair; /* the one that starts here */
};

struct pair {
    struct token_pair tokens;
    int32_t count, first_place, last_place, next_in_bucket;
};

struct place {
    int32_t symbol, next;
};

struct learner {
    struct symbol *symbols;
    struct pair *pairs;
    struct place *places;
    int32_t *buckets;
    /* The pairs of two bytes, and by their other token those of the newest token. */
    int32_t *byte_pairs, *before_newest, *after_newest;
    int32_t symbol_count, pair_count, place_count, queued, newest;
};

/* A merge removes a symbol and starts two pairs, so there are at most three for every byte. */
static void place_learner(struct learner *learner, struct arena *arena, size_t bytes, int merges)
{
    ARENA_PLACE(arena, learner->symbols, bytes + 1);
    ARENA_PLACE(arena, learner->pairs, 3 * bytes + 1);
    ARENA_PLACE(arena, learner->places, 3 * bytes + 1);
    ARENA_PLACE(arena, learner->buckets, bytes + 1);
    ARENA_PLACE(arena, learner->byte_pairs, BYTE_TOKENS * BYTE_TOKENS);
    ARENA_PLACE(arena, learner->before_newest, BYTE_TOKENS + merges);
    ARENA_PLACE(arena, learner->after_newest, BYTE_TOKENS + merges);
}

static int32_t find_pair(struct learner *learner, struct token_pair tokens)
{
    int32_t *slot = !learner->newest
                        ? &learner->byte_pairs[tokens.left * BYTE_TOKENS + tokens.right]
                    : tokens.left == learner->newest ? &learner->after_newest[tokens.right]
                                                     : &learner->before_newest[tokens.left];
    if (*slot <= learner->queued) { /* from an earlier round */
        *slot = ++learner->pair_count;
        learner->pairs[*slot].tokens = tokens;
    }
    return *slot;
}

static void end_pair(struct learner *learner, struct symbol *symbol)
{
    if (symbol->pair)
        learner->pairs[symbol->pair].count -= symbol->weight;
    symbol->pair = 0;
}

/* Places are kept in order, since the encoder merges "aaa" from the left. */
static void start_pair(struct learner *learner, int32_t at)
{
    struct symbol *symbol = &learner->symbols[at];
    end_pair(learner, symbol);
    if (!symbol->next)
        return;
    symbol->pair = find_pair(
        learner, (struct token_pair){symbol->token, learner->symbols[symbol->next].token});
    struct pair *pair = &learner->pairs[symbol->pair];
    int32_t place = ++learner->place_count;
    learner->places[place].symbol = at;
    *(pair->last_place ? &learner->places[pair->last_place].next : &pair->first_place) = place;
    pair->last_place = place;
    pair->count += symbol->weight;
}

static void add_word(struct learner *learner, struct text word, int32_t weight)
{
    for (size_t i = 0; i < word.size; i++) {
        int32_t at = ++learner->symbol_count;
        learner->symbols[at] = (struct symbol){(uint8_t)word.data[i], weight, i ? at - 1 : 0,
                                               i + 1 < word.size ? at + 1 : 0, 0};
        if (i)
            start_pair(learner, at - 1);
    }
}

static void merge(struct learner *learner, int32_t pair)
{
    for (int32_t place = learner->pairs[pair].first_place; place;
         place = learner->places[place].next) {
        int32_t at = learner->places[place].symbol;
        struct symbol *left = &learner->symbols[at], *right = &learner->symbols[left->next];
        if (left->pair != pair)
            continue;
        end_pair(learner, right);
        left->token = learner->newest;
        left->next = right->next;
        if (left->next)
            learner->symbols[left->next].previous = at;
        if (left->previous)
            start_pair(learner, left->previous);
        start_pair(learner, at);
    }
}

static void enqueue(struct learner *learner, int32_t index)
{
    struct pair *pair = &learner->pairs[index];
    pair->next_in_bucket = learner->buckets[pair->count];
    learner->buckets[pair->count] = index;
}

/* `top` is a count that no pair exceeds. Returns 0 if no pair occurs twice. */
static int32_t take_commonest(struct learner *learner, int32_t *top)
{
    while (learner->queued < learner->pair_count)
        enqueue(learner, ++learner->queued);
    while (*top > 1) {
        int32_t index = learner->buckets[*top];
        if (!index) {
            --*top;
            continue;
        }
        learner->buckets[*top] = learner->pairs[index].next_in_bucket;
        if (learner->pairs[index].count == *top)
            return index;
        enqueue(learner, index);
    }
    return 0;
}

static int compare_words(const void *left, const void *right)
{
    return text_compare(*(const struct text *)left, *(const struct text *)right);
}

int merges_learn(struct token_pair *merges, int most, struct text *words, size_t word_count,
                 struct error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < word_count; i++)
        bytes += words[i].size;
    if (bytes > INT32_MAX / 4)
        return error_set(err, -EFBIG, "too much text to learn a tokenizer from");
    struct learner learner = {0};
    CLEANUP(arena_release) struct arena arena = {0};
    place_learner(&learner, &arena, bytes, most);
    TRY(arena_map(&arena, err));
    place_learner(&learner, &arena, bytes, most);

    qsort(words, word_count, sizeof *words, compare_words);
    for (size_t first = 0, end = 0; first < word_count; first = end) {
        while (end < word_count && text_compare(words[first], words[end]) == 0)
            end++;
        add_word(&learner, words[first], (int32_t)(end - first));
    }
    int count = 0;
    for (int32_t top = (int32_t)bytes, pair;
         count < most && (pair = take_commonest(&learner, &top)); count++) {
        merges[count] = learner.pairs[pair].tokens;
        learner.newest = BYTE_TOKENS + count;
        merge(&learner, pair);
    }
    return count;
}
