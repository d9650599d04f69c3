/* The order of work is that of the `tokenizers` library: added tokens in the raw text, the
 * normalizer, added tokens in the normalized text, words, merges, and the post-processor's ids. */
#include "engine/text/tokenizer.h"

#include "engine/text/added_tokens.h"
#include "engine/text/nfc.h"
#include "engine/text/splitter.h"
#include "engine/text/utf8.h"

#include <malloc.h>

enum { MAX_FILE_BYTES = 128 << 20, MAX_FRAME = 16, FRAME_TEXT = -1 };

struct tokenizer {
    struct bpe *bpe;
    struct splitter *splitter;
    struct added_tokens added;
    bool nfc;
    int size;
    int32_t frame[MAX_FRAME]; /* the post-processor's ids around FRAME_TEXT; or none */
    int frame_size;
};

struct encoder {
    const struct tokenizer *tokenizer;
    struct bpe_output *out;
    bool all_plain;
    struct error *err;
};

static int read_normalizer(struct tokenizer *tokenizer, const json_t *config, struct error *err)
{
    if (json_has_type(config, "Sequence")) {
        const json_t *list = json_member(config, "normalizers");
        for (size_t i = 0; i < json_array_size(list); i++)
            TRY(read_normalizer(tokenizer, json_array_get(list, i), err));
    } else if (json_has_type(config, "NFC")) {
        tokenizer->nfc = true;
    } else if (config) {
        return error_set(err, -ENOTSUP, "the normalizer %s is not supported, only NFC",
                         json_type_name(config));
    }
    return 0;
}

static int frame_append(struct tokenizer *tokenizer, int32_t id, struct error *err)
{
    if (tokenizer->frame_size == MAX_FRAME)
        return error_set(err, -ENOTSUP, "TemplateProcessing has more than %d items", MAX_FRAME);
    tokenizer->frame[tokenizer->frame_size++] = id;
    return 0;
}

static int read_frame_item(struct tokenizer *tokenizer, const json_t *item, const json_t *specials,
                           struct error *err)
{
    if (json_member(item, "Sequence"))
        return frame_append(tokenizer, FRAME_TEXT, err);
    const char *name = json_string_value(json_member(json_member(item, "SpecialToken"), "id"));
    const json_t *ids = name ? json_member(json_member(specials, name), "ids") : NULL;
    if (!json_is_array(ids))
        return error_set(err, -EINVAL, "TemplateProcessing uses a token that it does not define");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int32_t id = json_id(json_array_get(ids, i), tokenizer->size);
        if (id < 0)
            return error_set(err, -EINVAL, "TemplateProcessing's %s is not in the vocab", name);
        TRY(frame_append(tokenizer, id, err));
    }
    return 0;
}

static int read_processor(struct tokenizer *tokenizer, const json_t *config, struct error *err)
{
    if (json_has_type(config, "Sequence")) {
        const json_t *list = json_member(config, "processors");
        for (size_t i = 0; i < json_array_size(list); i++)
            TRY(read_processor(tokenizer, json_array_get(list, i), err));
    } else if (json_has_type(config, "TemplateProcessing") && !tokenizer->frame_size) {
        const json_t *items = json_member(config, "single");
        const json_t *specials = json_member(config, "special_tokens");
        for (size_t i = 0; i < json_array_size(items); i++)
            TRY(read_frame_item(tokenizer, json_array_get(items, i), specials, err));
        int texts = 0;
        for (int i = 0; i < tokenizer->frame_size; i++)
            texts += tokenizer->frame[i] == FRAME_TEXT;
        if (texts != 1)
            return error_set(err, -ENOTSUP, "TemplateProcessing must hold the text exactly once");
    } else if (config && !json_has_type(config, "ByteLevel")) {
        return error_set(err, -ENOTSUP, "the post-processor %s is not supported",
                         json_type_name(config));
    }
    return 0;
}

static int configure(struct tokenizer *tokenizer, const json_t *root, struct error *err)
{
    TRY(read_normalizer(tokenizer, json_member(root, "normalizer"), err));
    TRY(bpe_open(&tokenizer->bpe, json_member(root, "model"), err));
    TRY(splitter_open(&tokenizer->splitter, json_member(root, "pre_tokenizer"), err));
    const json_t *decoder = json_member(root, "decoder");
    if (decoder && !json_has_type(decoder, "ByteLevel"))
        return error_set(err, -ENOTSUP, "the decoder %s is not supported", json_type_name(decoder));
    struct added_tokens *added = &tokenizer->added;
    TRY(added_tokens_read(added, root, tokenizer->nfc, err));
    int last_added = added->count ? added->tokens[added->count - 1].id : 0;
    tokenizer->size = MAX(bpe_size(tokenizer->bpe), last_added + 1);
    return read_processor(tokenizer, json_member(root, "post_processor"), err);
}

int tokenizer_from_json(struct tokenizer **tokenizer, const json_t *root, struct error *err)
{
    CLEANUP(tokenizer_close) struct tokenizer *opened = calloc(1, sizeof *opened);
    if (!opened)
        return error_memory(err);
    TRY(configure(opened, root, err));
    *tokenizer = TAKE(opened);
    return 0;
}

int tokenizer_open(struct tokenizer **tokenizer, const char *path, struct error *err)
{
    json_t *root;
    TRY(json_file_load(&root, path, MAX_FILE_BYTES, err));
    int status = tokenizer_from_json(tokenizer, root, err);
    json_decref(root);
    malloc_trim(0); /* the parsed file took many times the tables' memory, in small blocks */
    return status < 0 ? error_wrap(err, status, "%s", path) : 0;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    bpe_close(tokenizer->bpe);
    splitter_close(tokenizer->splitter);
    added_tokens_release(&tokenizer->added);
    free(tokenizer);
}

int tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->size;
}

static bool any_marked(const char *plain, size_t start, size_t end)
{
    for (size_t at = start; plain && at < end; at++)
        if (plain[at])
            return true;
    return false;
}

static size_t skip_spaces_back(struct text text, size_t offset, size_t limit)
{
    for (size_t at = offset; at > limit && unicode_is_space(utf8_previous(text, &at));)
        offset = at;
    return offset;
}

static size_t skip_spaces(struct text text, size_t offset)
{
    for (size_t at = offset; at < text.size && unicode_is_space(utf8_next(text, &at));)
        offset = at;
    return offset;
}

static int encode_pass(const struct encoder *encoder, const struct added_index *index,
                       struct text text, const char *plain);

/* Takes text[start, end), in which `index` found no token, through the next step. */
static int encode_gap(const struct encoder *encoder, const struct added_index *index,
                      struct text text, const char *plain, size_t start, size_t end)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    if (start >= end)
        return 0;
    text = text_slice(text, start, end);
    if (index == &tokenizer->added.normalized)
        return splitter_encode(encoder->out, tokenizer->splitter, tokenizer->bpe, text,
                               encoder->err);
    if (!tokenizer->nfc)
        return encode_pass(encoder, &tokenizer->added.normalized, text,
                           plain ? plain + start : NULL);
    CLEANUP(text_release) struct text_buffer normal = {0};
    nfc_append(&normal, text);
    if (normal.failed)
        return error_memory(encoder->err);
    return encode_pass(encoder, &tokenizer->added.normalized,
                       (struct text){normal.data, normal.size}, NULL);
}

static int encode_pass(const struct encoder *encoder, const struct added_index *index,
                       struct text text, const char *plain)
{
    size_t done = 0;
    const struct added_token *token;
    for (size_t at = 0; (token = added_index_find(index, text, &at));) {
        size_t start = at;
        at += token->spelling.size;
        if (token->control && (encoder->all_plain || any_marked(plain, start, at)))
            continue;
        if (token->single_word && !stands_alone(text, start, at))
            continue;
        if (token->lstrip)
            start = skip_spaces_back(text, start, done);
        TRY(encode_gap(encoder, index, text, plain, done, start));
        if (!bpe_output_append(encoder->out, token->id))
            return error_memory(encoder->err);
        done = token->rstrip ? skip_spaces(text, MAX(at, done)) : at;
    }
    return encode_gap(encoder, index, text, plain, done, text.size);
}

static int encode(struct tokens *out, const struct tokenizer *tokenizer, struct text text,
                  const char *plain, unsigned flags, struct error *err)
{
    *out = (struct tokens){0};
    if (text.size > TOKENIZER_MAX_TEXT_BYTES)
        return error_set(err, -EFBIG, "the text is longer than the limit of %d bytes",
                         TOKENIZER_MAX_TEXT_BYTES);
    size_t valid = utf8_valid_size(text);
    if (valid < text.size)
        return error_set(err, -EILSEQ, "the text is not valid UTF-8 at byte %zu", valid);

    CLEANUP(bpe_output_release) struct bpe_output output = {0};
    struct encoder encoder = {tokenizer, &output, flags & ENCODE_PLAIN_TEXT, err};
    bool framed = flags & ENCODE_ADD_SPECIAL && tokenizer->frame_size;
    for (int i = 0; i < (framed ? tokenizer->frame_size : 1); i++) {
        if (!framed || tokenizer->frame[i] == FRAME_TEXT)
            TRY(encode_pass(&encoder, &tokenizer->added.raw, text, plain));
        else if (!bpe_output_append(&output, tokenizer->frame[i]))
            return error_memory(err);
    }
    *out = (struct tokens){TAKE(output.ids), (int)output.count};
    return 0;
}

int tokenizer_encode(struct tokens *out, const struct tokenizer *tokenizer, struct text text,
                     unsigned flags, struct error *err)
{
    return encode(out, tokenizer, text, NULL, flags, err);
}

int tokenizer_encode_marked(struct tokens *out, const struct tokenizer *tokenizer, struct text text,
                            const char *plain, struct error *err)
{
    /* Normalizing moves bytes away from their marks. */
    const struct added_index *late = &tokenizer->added.normalized;
    for (size_t i = 0; tokenizer->nfc && i < late->count; i++)
        if (late->sorted[i]->control)
            return error_set(err, -ENOTSUP, "the normalized control token %s is not supported",
                             late->sorted[i]->spelling.data);
    return encode(out, tokenizer, text, plain, 0, err);
}

int tokenizer_decode(struct text_buffer *out, const struct tokenizer *tokenizer, const int32_t *ids,
                     int count, struct error *err)
{
    CLEANUP(text_release) struct text_buffer raw = {0};
    for (int i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= tokenizer->size)
            return error_set(err, -EINVAL, "token id %d is outside the vocabulary of %d", ids[i],
                             tokenizer->size);
        struct text bytes = tokenizer_bytes(tokenizer, ids[i]);
        text_append(&raw, bytes.data, bytes.size);
    }
    if (utf8_append_lossy(out, (struct text){raw.data, raw.size}))
        text_append(out, UTF8_REPLACEMENT, 3);
    return raw.failed || out->failed ? error_memory(err) : 0;
}

struct text tokenizer_bytes(const struct tokenizer *tokenizer, int32_t id)
{
    const struct added_token *token = added_tokens_get(&tokenizer->added, id);
    return token ? (struct text){token->bytes.data, token->bytes.size}
                 : bpe_bytes(tokenizer->bpe, id);
}

bool tokenizer_is_control(const struct tokenizer *tokenizer, int32_t id)
{
    const struct added_token *token = added_tokens_get(&tokenizer->added, id);
    return token && token->control;
}

int32_t tokenizer_find_added(const struct tokenizer *tokenizer, const char *spelling)
{
    for (size_t i = 0; i < tokenizer->added.count; i++)
        if (!strcmp(tokenizer->added.tokens[i].spelling.data, spelling))
            return tokenizer->added.tokens[i].id;
    return -1;
}
