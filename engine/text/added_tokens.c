#include "engine/text/added_tokens.h"

#include "engine/base/macros.h"
#include "engine/text/bpe.h"
#include "engine/text/nfc.h"
#include "engine/text/utf8.h"

#include <utf8proc.h>

static int compare_ids(const void *a, const void *b)
{
    return ((const struct added_token *)a)->id - ((const struct added_token *)b)->id;
}

static int compare_spellings(const void *a, const void *b)
{
    const struct text_buffer *left = &(*(const struct added_token *const *)a)->spelling;
    const struct text_buffer *right = &(*(const struct added_token *const *)b)->spelling;
    return text_compare((struct text){left->data, left->size},
                        (struct text){right->data, right->size});
}

static int read_token(struct added_token *token, const json_t *entry, bool nfc, struct error *err)
{
    struct text content = json_text(json_member(entry, "content"));
    token->control = json_flag(entry, "special", false);
    token->normalized = json_flag(entry, "normalized", !token->control);
    token->single_word = json_flag(entry, "single_word", false);
    token->lstrip = json_flag(entry, "lstrip", false);
    token->rstrip = json_flag(entry, "rstrip", false);
    if (nfc && token->normalized)
        nfc_append(&token->spelling, content);
    else
        text_append(&token->spelling, content.data, content.size);
    if (token->spelling.failed)
        return error_memory(err);
    byte_level_decode(&token->bytes, (struct text){token->spelling.data, token->spelling.size});
    return token->bytes.failed ? error_memory(err) : 0;
}

static int build_index(struct added_index *index, const struct added_tokens *added, bool normalized,
                       struct error *err)
{
    index->sorted = calloc(added->count + 1, sizeof(const struct added_token *));
    if (!index->sorted)
        return error_memory(err);
    for (size_t i = 0; i < added->count; i++) {
        const struct added_token *token = &added->tokens[i];
        if (token->normalized == normalized) {
            index->sorted[index->count++] = token;
            index->starts[(uint8_t)token->spelling.data[0]] = true;
        }
    }
    qsort(index->sorted, index->count, sizeof(const struct added_token *), compare_spellings);
    for (size_t i = 1; i < index->count; i++)
        if (!compare_spellings(&index->sorted[i - 1], &index->sorted[i]))
            return error_set(err, -EINVAL, "the added token \"%s\" is listed twice",
                             index->sorted[i]->spelling.data);
    return 0;
}

int added_tokens_read(struct added_tokens *added, const json_t *root, bool nfc, struct error *err)
{
    const json_t *list = json_member(root, "added_tokens");
    const json_t *vocab = json_member(json_member(root, "model"), "vocab");
    added->tokens = calloc(json_array_size(list) + 1, sizeof *added->tokens);
    if (!added->tokens)
        return error_memory(err);
    /* As in `tokenizers`, the vocab or else the order gives the id, whatever the entry says. */
    int32_t next_id = (int32_t)json_object_size(vocab);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        struct text content = json_text(json_member(entry, "content"));
        if (!content.size || content.size > ADDED_TOKEN_MAX_BYTES)
            return error_set(err, -EINVAL, "added token %zu needs a content of 1 to %d bytes", i,
                             ADDED_TOKEN_MAX_BYTES);
        struct added_token *token = &added->tokens[added->count++];
        TRY(read_token(token, entry, nfc, err));
        const json_t *known = json_object_getn(vocab, content.data, content.size);
        token->id = known ? json_id(known, BPE_MAX_TOKENS) : next_id;
        next_id = MAX(next_id, token->id + 1);
    }
    qsort(added->tokens, added->count, sizeof *added->tokens, compare_ids);
    TRY(build_index(&added->raw, added, false, err));
    return build_index(&added->normalized, added, true, err);
}

void added_tokens_release(struct added_tokens *added)
{
    for (size_t i = 0; i < added->count; i++) {
        text_release(&added->tokens[i].spelling);
        text_release(&added->tokens[i].bytes);
    }
    free(added->tokens);
    free(added->raw.sorted);
    free(added->normalized.sorted);
}

const struct added_token *added_tokens_get(const struct added_tokens *added, int32_t id)
{
    struct added_token key = {.id = id};
    return id < 0 ? NULL : bsearch(&key, added->tokens, added->count, sizeof key, compare_ids);
}

/* The first of sorted[low, high) whose byte at `depth` is at least `byte`. */
static size_t first_from(const struct added_index *index, size_t low, size_t high, size_t depth,
                         int byte)
{
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct text_buffer *spelling = &index->sorted[middle]->spelling;
        if (spelling->size <= depth || (uint8_t)spelling->data[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct added_token *longest_prefix(const struct added_index *index, struct text text)
{
    const struct added_token *longest = NULL;
    size_t low = 0, high = index->count;
    for (size_t depth = 0; depth < text.size && low < high; depth++) {
        low = first_from(index, low, high, depth, (uint8_t)text.data[depth]);
        high = first_from(index, low, high, depth, (uint8_t)text.data[depth] + 1);
        if (low < high && index->sorted[low]->spelling.size == depth + 1)
            longest = index->sorted[low];
    }
    return longest;
}

const struct added_token *added_index_find(const struct added_index *index, struct text text,
                                           size_t *offset)
{
    for (size_t at = *offset; index->count && at < text.size; at++) {
        if (!index->starts[(uint8_t)text.data[at]])
            continue;
        const struct added_token *token = longest_prefix(index, text_from(text, at));
        if (token) {
            *offset = at;
            return token;
        }
    }
    return NULL;
}

/* Unicode's \w: letters (the circled and squared ones too), marks, digits, connectors, joiners. */
static bool is_word_character(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    bool enclosed = (code >= 0x24b6 && code <= 0x24e9) || (code >= 0x1f130 && code <= 0x1f149) ||
                    (code >= 0x1f150 && code <= 0x1f169) || (code >= 0x1f170 && code <= 0x1f189);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || enclosed ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200c || code == 0x200d;
}

bool stands_alone(struct text text, size_t start, size_t end)
{
    return (!start || !is_word_character(utf8_previous(text, &start))) &&
           (end == text.size || !is_word_character(utf8_next(text, &end)));
}
