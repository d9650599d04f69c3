#include "engine/train/vocabulary.h"

#include "engine/base/json_file.h"
#include "engine/text/pattern.h"
#include "engine/text/splitter.h"
#include "engine/text/utf8.h"
#include "engine/train/merges.h"

enum {
    SMALLEST_SAMPLE = 4 << 20,
    SAMPLE_PER_TOKEN = 512,
    SAMPLE_EXCERPTS = 256,
    LONGEST_TOKEN = 64,
    ALPHABET_END = 0x144, /* no byte is spelt with a later character */
};

static int read_sample(struct text_buffer *sample, const struct corpus *corpus, int64_t wanted,
                       struct error *err)
{
    int64_t size = corpus_size(corpus, CORPUS_TRAINING);
    int excerpts = size > wanted ? SAMPLE_EXCERPTS : 1;
    for (int i = 0; i < excerpts; i++) {
        struct excerpt excerpt = {CORPUS_TRAINING, size / excerpts * i,
                                  MIN(size, wanted) / excerpts};
        TRY(corpus_text(sample, corpus, excerpt, err));
    }
    return 0;
}

/* Appends a struct text for each word. The pattern leaves no gaps. */
static int split_words(struct text_buffer *words, struct text text, struct error *err)
{
    struct pattern pattern = {0};
    TRY(pattern_compile(&pattern, text_of(byte_level_pattern), false, err));
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    int status = match ? 1 : error_memory(err);
    for (size_t at = 0; match && (status = pattern_find(match, &pattern, text, at, err)) > 0;) {
        size_t end = pcre2_get_ovector_pointer(match)[1];
        for (; at < end; at = MIN(at + LONGEST_TOKEN, end)) {
            struct text word = text_slice(text, at, MIN(at + LONGEST_TOKEN, end));
            text_append(words, &word, sizeof word);
        }
    }
    pcre2_match_data_free(match);
    pcre2_code_free(pattern.code);
    return words->failed ? error_memory(err) : status;
}

/* Each token's spelling, by id. NULL without memory. */
static json_t *spell_tokens(const struct token_pair *merges, int count)
{
    CLEANUP(json_decref) json_t *spellings = json_array();
    CLEANUP(text_release) struct text_buffer letter = {0}, byte = {0};
    bool failed = false;
    for (int i = 0; i < BYTE_TOKENS; i++)
        failed |= json_array_append_new(spellings, json_null());
    for (int32_t code = 0; code < ALPHABET_END && !failed; code++) {
        letter.size = byte.size = 0;
        utf8_append(&letter, code);
        bool spells = byte_level_decode(&byte, (struct text){letter.data, letter.size});
        failed = letter.failed || byte.failed ||
                 (spells &&
                  json_array_set_new(spellings, (uint8_t)byte.data[0], json_string(letter.data)));
    }
    for (int i = 0; i < count && !failed; i++)
        failed = json_array_append_new(
            spellings, json_pack("s+", json_string_value(json_array_get(spellings, merges[i].left)),
                                 json_string_value(json_array_get(spellings, merges[i].right))));
    return failed ? NULL : TAKE(spellings);
}

static json_t *format_model(const struct token_pair *merges, int count)
{
    CLEANUP(json_decref) json_t *spellings = spell_tokens(merges, count);
    CLEANUP(json_decref) json_t *vocabulary = json_object(), *rules = json_array();
    bool failed = !spellings;
    for (int id = 0; id < BYTE_TOKENS + count && !failed; id++)
        failed = json_object_set_new(vocabulary, json_string_value(json_array_get(spellings, id)),
                                     json_integer(id));
    for (int i = 0; i < count && !failed; i++)
        failed = json_array_append_new(
            rules, json_pack("s++", json_string_value(json_array_get(spellings, merges[i].left)),
                             " ", json_string_value(json_array_get(spellings, merges[i].right))));
    return failed ? NULL
                  : json_pack("{ss sO sO}", "type", "BPE", "vocab", vocabulary, "merges", rules);
}

static json_t *format_tokenizer(const struct token_pair *merges, int count)
{
    CLEANUP(json_decref)
    json_t *byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                                   "trim_offsets", true, "use_regex", true);
    json_t *end = json_pack("{si ss sb sb sb sb sb}", "id", BYTE_TOKENS + count, "content",
                            END_OF_TEXT, "single_word", false, "lstrip", false, "rstrip", false,
                            "normalized", false, "special", true);
    return json_pack("{ss s[o] sO sO so}", "version", "1.0", "added_tokens", end, "pre_tokenizer",
                     byte_level, "decoder", byte_level, "model", format_model(merges, count));
}

int vocabulary_learn(const char *path, const struct corpus *corpus, int size, struct error *err)
{
    CLEANUP(text_release) struct text_buffer sample = {0}, words = {0};
    TRY(read_sample(&sample, corpus, MAX(SMALLEST_SAMPLE, (int64_t)SAMPLE_PER_TOKEN * size), err));
    TRY(split_words(&words, (struct text){sample.data, sample.size}, err));
    CLEANUP(free) struct token_pair *merges = calloc(size, sizeof *merges);
    if (!merges)
        return error_memory(err);
    int count = merges_learn(merges, size - BYTE_TOKENS - 1, (struct text *)(void *)words.data,
                             words.size / sizeof(struct text), err);
    TRY(count);
    CLEANUP(json_decref) json_t *tokenizer = format_tokenizer(merges, count);
    return json_file_save(path, tokenizer, err);
}
