/* Builds the tables from the "model" member of tokenizer.json. */
#include "engine/base/macros.h"
#include "engine/text/bpe_tables.h"
#include "engine/text/utf8.h"

/* GPT-2's alphabet: printable Latin-1 stands for itself, and the other bytes follow U+00FF. */
static int alphabet_byte(int32_t code)
{
    if (code < 0x100)
        return (code > ' ' && code < 0x7f) || (code > 0xa0 && code != 0xad) ? code : -1;
    if (code <= 0x120)
        return code - 0x100;
    if (code <= 0x142)
        return code - 0x121 + 0x7f;
    return code == 0x143 ? 0xad : -1;
}

bool byte_level_decode(struct text_buffer *out, struct text spelling)
{
    size_t start = out->size;
    for (size_t at = 0; at < spelling.size;) {
        int byte = alphabet_byte(utf8_next(spelling, &at));
        if (byte < 0) {
            out->size = start;
            text_append(out, spelling.data, spelling.size);
            return false;
        }
        text_append(out, &(uint8_t){(uint8_t)byte}, 1);
    }
    return true;
}

static size_t slots_for(size_t count)
{
    size_t slots = 2;
    while (slots < 2 * count)
        slots *= 2;
    return slots;
}

static int check_settings(const json_t *model, struct error *err)
{
    if (json_member(model, "type") && !json_has_type(model, "BPE"))
        return error_set(err, -ENOTSUP, "model type %s is not supported", json_type_name(model));
    if (!json_is_object(json_member(model, "vocab")) ||
        !json_is_array(json_member(model, "merges")))
        return error_set(err, -EINVAL, "the model needs a vocab object and a merges list");
    if (json_number_value(json_member(model, "dropout")) != 0)
        return error_set(err, -ENOTSUP, "dropout is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (json_string_length(json_member(model, affixes[i])))
            return error_set(err, -ENOTSUP, "%s is not supported", affixes[i]);
    return 0;
}

static int allocate_tables(struct bpe *bpe, json_t *vocab, size_t merges, struct error *err)
{
    const char *spelling;
    json_t *number;
    json_object_foreach (vocab, spelling, number) {
        int32_t id = json_id(number, BPE_MAX_TOKENS);
        if (id < 0)
            return error_set(err, -EINVAL, "the id of token \"%s\" is not an integer from 0 to %d",
                             spelling, BPE_MAX_TOKENS - 1);
        bpe->size = MAX(bpe->size, id + 1);
    }
    if (!bpe->size)
        return error_set(err, -EINVAL, "the vocab is empty");
    size_t token_slots = slots_for(json_object_size(vocab));
    bpe->token_mask = token_slots - 1;
    bpe->merge_mask = slots_for(merges) - 1;
    bpe->spans = calloc((size_t)bpe->size, sizeof *bpe->spans);
    bpe->whole = calloc((size_t)bpe->size, sizeof *bpe->whole);
    bpe->token_slots = malloc(token_slots * sizeof *bpe->token_slots);
    bpe->merge_slots = calloc(bpe->merge_mask + 1, sizeof *bpe->merge_slots);
    if (!bpe->spans || !bpe->whole || !bpe->token_slots || !bpe->merge_slots)
        return error_memory(err);
    memset(bpe->token_slots, -1, token_slots * sizeof *bpe->token_slots);
    return 0;
}

static int read_vocab(struct bpe *bpe, json_t *vocab, struct error *err)
{
    const char *spelling;
    json_t *number;
    json_object_foreach (vocab, spelling, number) {
        int32_t id = json_id(number, BPE_MAX_TOKENS);
        if (bpe->spans[id].size)
            return error_set(err, -EINVAL, "two tokens have the id %d", id);
        size_t start = bpe->bytes.size;
        bool reachable = byte_level_decode(&bpe->bytes, (struct text){spelling, strlen(spelling)});
        if (bpe->bytes.failed)
            return error_memory(err);
        bpe->spans[id] = (struct token_span){(uint32_t)start, (uint32_t)(bpe->bytes.size - start)};
        if (reachable && bpe->bytes.size > start)
            *token_slot(bpe, bpe_bytes(bpe, id)) = id;
    }
    return 0;
}

/* `tokenizers` drops a byte that has no token, as we do, unless one of two settings steps in. */
static int find_byte_ids(struct bpe *bpe, const json_t *model, struct error *err)
{
    const char *setting = json_member(model, "unk_token")            ? "unk_token"
                          : json_flag(model, "byte_fallback", false) ? "byte_fallback"
                                                                     : NULL;
    for (int byte = 0; byte < 256; byte++) {
        bpe->byte_ids[byte] = *token_slot(bpe, (struct text){&(char){(char)byte}, 1});
        bool in_utf8 = byte < 0xc0 || (byte >= 0xc2 && byte <= 0xf4);
        if (bpe->byte_ids[byte] < 0 && in_utf8 && setting)
            return error_set(err, -ENOTSUP, "%s is not supported, and byte 0x%02x has no token",
                             setting, byte);
    }
    return 0;
}

/* A merge is "left right" or ["left", "right"]. */
static bool merge_sides(const json_t *entry, struct text *left, struct text *right)
{
    struct text line = json_text(entry);
    const char *space = line.data ? memchr(line.data, ' ', line.size) : NULL;
    if (space) {
        *left = text_slice(line, 0, (size_t)(space - line.data));
        *right = text_from(line, left->size + 1);
        return true;
    }
    *left = json_text(json_array_get(entry, 0));
    *right = json_text(json_array_get(entry, 1));
    return json_array_size(entry) == 2 && left->data && right->data;
}

static int read_merges(struct bpe *bpe, const json_t *merges, struct error *err)
{
    CLEANUP(text_release) struct text_buffer joined = {0};
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *entry = json_array_get(merges, i);
        if (json_is_string(entry) && !strncmp(json_string_value(entry), "#version", 8))
            continue;
        struct text left, right;
        if (!merge_sides(entry, &left, &right))
            return error_set(err, -EINVAL, "merge %zu is not a pair of tokens", i);
        joined.size = 0;
        bool reachable = byte_level_decode(&joined, left);
        size_t middle = joined.size;
        if (!reachable || !byte_level_decode(&joined, right))
            continue;
        if (joined.failed)
            return error_memory(err);
        if (!middle || middle == joined.size)
            continue; /* no symbol is empty */
        struct text both = {joined.data, joined.size};
        struct merge merge = {.left = *token_slot(bpe, text_slice(both, 0, middle)),
                              .right = *token_slot(bpe, text_from(both, middle)),
                              .rank = (int32_t)i + 1,
                              .result = *token_slot(bpe, both)};
        if (merge.left < 0 || merge.right < 0 || merge.result < 0)
            return error_set(err, -EINVAL, "merge %zu needs a token that is not in the vocab", i);
        *merge_slot(bpe, merge.left, merge.right) = merge;
    }
    return 0;
}

int bpe_open(struct bpe **bpe, const json_t *model, struct error *err)
{
    TRY(check_settings(model, err));
    *bpe = calloc(1, sizeof **bpe);
    if (!*bpe)
        return error_memory(err);
    (*bpe)->ignore_merges = json_flag(model, "ignore_merges", false);
    json_t *vocab = json_member(model, "vocab");
    const json_t *merges = json_member(model, "merges");
    TRY(allocate_tables(*bpe, vocab, json_array_size(merges), err));
    TRY(read_vocab(*bpe, vocab, err));
    TRY(find_byte_ids(*bpe, model, err));
    return read_merges(*bpe, merges, err);
}

void bpe_close(struct bpe *bpe)
{
    if (!bpe)
        return;
    text_release(&bpe->bytes);
    free(bpe->spans);
    free(bpe->whole);
    free(bpe->token_slots);
    free(bpe->merge_slots);
    free(bpe);
}

int bpe_size(const struct bpe *bpe)
{
    return bpe->size;
}

struct text bpe_bytes(const struct bpe *bpe, int32_t id)
{
    if (id < 0 || id >= bpe->size || !bpe->spans[id].size)
        return (struct text){"", 0};
    return (struct text){bpe->bytes.data + bpe->spans[id].start, bpe->spans[id].size};
}
