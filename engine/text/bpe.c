/* Merges one word: always the pair of lowest rank, leftmost first. The symbols are a linked list
 * and their pairs wait in a heap, so a word of n bytes takes n log n. */
#include "engine/base/macros.h"
#include "engine/text/bpe_tables.h"

struct symbol {
    int32_t id, previous, next; /* -1 at the word's ends */
    int32_t rank, result;       /* of the merge with the next symbol; rank 0 if there is none */
};

struct word {
    struct symbol *symbols;
    uint64_t *heap; /* rank, then position */
    size_t heap_size;
};

static void heap_push(struct word *word, uint64_t key)
{
    size_t at = word->heap_size++;
    for (; at && word->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = key;
}

static uint64_t heap_pop(struct word *word)
{
    uint64_t *heap = word->heap;
    uint64_t top = heap[0];
    uint64_t last = heap[--word->heap_size];
    size_t at = 0;
    for (size_t child = 1; child < word->heap_size; child = 2 * at + 1) {
        child += heap[child + 1] < heap[child]; /* at worst `last` itself, which ends the descent */
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return top;
}

static void queue_pair(struct word *word, const struct bpe *bpe, int32_t position)
{
    struct symbol *symbol = &word->symbols[position];
    symbol->rank = 0;
    if (symbol->next < 0)
        return;
    const struct merge *merge = merge_slot(bpe, symbol->id, word->symbols[symbol->next].id);
    symbol->rank = merge->rank;
    symbol->result = merge->result;
    if (merge->rank)
        heap_push(word, (uint64_t)merge->rank << 32 | (uint32_t)position);
}

static void merge_pairs(struct word *word, const struct bpe *bpe)
{
    while (word->heap_size) {
        uint64_t key = heap_pop(word);
        int32_t position = (int32_t)(uint32_t)key;
        struct symbol *symbol = &word->symbols[position];
        if (symbol->rank != (int32_t)(key >> 32))
            continue; /* one side has merged since */
        struct symbol *absorbed = &word->symbols[symbol->next];
        absorbed->rank = 0;
        symbol->id = symbol->result;
        symbol->next = absorbed->next;
        if (symbol->next >= 0)
            word->symbols[symbol->next].previous = position;
        queue_pair(word, bpe, position);
        if (symbol->previous >= 0)
            queue_pair(word, bpe, symbol->previous);
    }
}

static bool word_init(struct word *word, struct bpe_output *out, size_t bytes)
{
    /* Each merge takes one key from the heap and adds at most two. */
    size_t keys = 2 * bytes;
    size_t size = keys * sizeof *word->heap + bytes * sizeof *word->symbols;
    if (size > out->scratch_size) {
        free(out->scratch);
        out->scratch = malloc(size);
        out->scratch_size = out->scratch ? size : 0;
    }
    if (!out->scratch)
        return false;
    *word = (struct word){.heap = out->scratch};
    word->symbols = (struct symbol *)(word->heap + keys);
    return true;
}

static bool merge_word(struct bpe_output *out, const struct bpe *bpe, struct text text)
{
    struct word word;
    if (!word_init(&word, out, text.size))
        return false;
    int32_t count = 0;
    for (size_t i = 0; i < text.size; i++) {
        int32_t id = bpe->byte_ids[(uint8_t)text.data[i]];
        word.symbols[count] = (struct symbol){.id = id, .previous = count - 1, .next = count + 1};
        count += id >= 0;
    }
    if (!count)
        return true;
    word.symbols[count - 1].next = -1;
    for (int32_t position = 0; position < count; position++)
        queue_pair(&word, bpe, position);
    merge_pairs(&word, bpe);
    for (int32_t position = 0; position >= 0; position = word.symbols[position].next)
        if (!bpe_output_append(out, word.symbols[position].id))
            return false;
    return true;
}

bool bpe_encode(struct bpe_output *out, const struct bpe *bpe, struct text word)
{
    int32_t id = *token_slot(bpe, word);
    if (id < 0)
        return merge_word(out, bpe, word);
    atomic_bool *whole = &bpe->whole[id];
    if (bpe->ignore_merges || atomic_load_explicit(whole, memory_order_relaxed))
        return bpe_output_append(out, id);
    size_t before = out->count;
    if (!merge_word(out, bpe, word))
        return false;
    if (out->count == before + 1 && out->ids[before] == id)
        atomic_store_explicit(whole, true, memory_order_relaxed);
    return true;
}

bool bpe_output_append(struct bpe_output *out, int32_t id)
{
    if (out->count == out->capacity) {
        size_t capacity = MAX(2 * out->capacity, 64);
        int32_t *ids = reallocarray(out->ids, capacity, sizeof *ids);
        if (!ids)
            return false;
        out->ids = ids;
        out->capacity = capacity;
    }
    out->ids[out->count++] = id;
    return true;
}

void bpe_output_release(struct bpe_output *out)
{
    free(out->ids);
    free(out->scratch);
}
