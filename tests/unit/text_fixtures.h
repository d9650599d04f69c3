/* The tokenizers under tests/data/text, and what generate.py recorded for them. */
#pragma once

#include "engine/base/file.h"
#include "engine/text/json_fields.h"
#include "engine/text/tokenizer.h"
#include "tests/unit/suite.h"

static inline const char *fixture_path(const char *style, const char *name)
{
    char path[PATH_MAX];
    struct error err;
    ck_assert_ok(path_format(path, &err, "text/%s/%s", style, name), err);
    return test_data(path);
}

static inline json_t *fixture_json(const char *style, const char *name)
{
    json_t *root;
    struct error err;
    ck_assert_ok(json_file_load(&root, fixture_path(style, name), 1 << 20, &err), err);
    return root;
}

static inline struct tokenizer *fixture_tokenizer(const char *style)
{
    struct tokenizer *tokenizer;
    struct error err;
    ck_assert_ok(tokenizer_open(&tokenizer, fixture_path(style, "tokenizer.json"), &err), err);
    return tokenizer;
}

static inline const json_t *recorded(const json_t *expected, const char *name)
{
    const json_t *cases = json_member(expected, name);
    ck_assert_uint_gt(json_array_size(cases), 0);
    return cases;
}

/* Frees the tokens. */
static inline void assert_ids(struct tokens tokens, const json_t *ids, const json_t *text)
{
    bool same = (size_t)tokens.count == json_array_size(ids);
    for (int i = 0; same && i < tokens.count; i++)
        same = tokens.ids[i] == json_id(json_array_get(ids, (size_t)i), INT32_MAX);
    ck_assert_msg(same, "other ids for \"%s\"", json_string_value(text));
    free(tokens.ids);
}

static inline void assert_text(struct text_buffer got, struct text wanted)
{
    ck_assert_msg(!text_compare((struct text){got.data, got.size}, wanted),
                  "got \"%.200s\", not \"%.200s\"", got.data, wanted.data);
}

static inline void assert_failure(int status, const struct error *err, int code, const char *words)
{
    ck_assert_msg(status < 0, "no failure with \"%s\"", words);
    ck_assert_msg(status == code && strstr(err->message, words), "%d, %s", status, err->message);
}
