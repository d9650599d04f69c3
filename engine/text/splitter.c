/* Every supported pre-tokenizer is a pattern whose matches, and the gaps between them, go on to the
 * next stage. Pieces pass through the stages one at a time, so no list of words is ever built. */
#include "engine/text/splitter.h"

#include "engine/base/macros.h"
#include "engine/text/pattern.h"
#include "engine/text/utf8.h"

#include <string.h>

enum { MAX_STAGES = 16 };

const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* Digits asks Rust's own tables, which also have the numbers of Unicode 17. */
#define DIGIT "[\\p{N}\U00011de0-\U00011de9\U00016ff4-\U00016ff6]"

struct splitter {
    struct pattern stages[MAX_STAGES];
    int count;
    int space_stage; /* pieces that reach this stage start with a space; -1 for none */
    bool byte_level;
};

struct run {
    const struct splitter *splitter;
    const struct bpe *bpe;
    struct bpe_output *out;
    pcre2_match_data *match;
    struct text_buffer spaced;
    struct error *err;
};

static int add_stage(struct splitter *splitter, struct text source, bool literal, struct error *err)
{
    if (splitter->count == MAX_STAGES)
        return error_set(err, -ENOTSUP, "more than %d pre-tokenizers", MAX_STAGES);
    return pattern_compile(&splitter->stages[splitter->count++], source, literal, err);
}

static int add_split(struct splitter *splitter, const json_t *config, struct error *err)
{
    const char *behavior = json_string_value(json_member(config, "behavior"));
    if (!behavior || strcmp(behavior, "Isolated") != 0)
        return error_set(err, -ENOTSUP, "the Split behavior %s is not supported",
                         behavior ? behavior : "(none)");
    /* "invert" swaps matches and gaps, which Isolated treats alike. */
    const json_t *pattern = json_member(config, "pattern");
    const json_t *literal = json_member(pattern, "String");
    struct text source = json_text(literal ? literal : json_member(pattern, "Regex"));
    if (!source.data)
        return error_set(err, -EINVAL, "a Split has no pattern");
    return add_stage(splitter, source, literal, err);
}

static int add_stages(struct splitter *splitter, const json_t *config, struct error *err)
{
    if (json_has_type(config, "Sequence")) {
        const json_t *list = json_member(config, "pretokenizers");
        for (size_t i = 0; i < json_array_size(list); i++)
            TRY(add_stages(splitter, json_array_get(list, i), err));
        return 0;
    }
    if (splitter->byte_level)
        return error_set(err, -ENOTSUP, "the pre-tokenizer %s is not supported after ByteLevel",
                         json_type_name(config));
    if (json_has_type(config, "Split"))
        return add_split(splitter, config, err);
    if (json_has_type(config, "Digits")) {
        const char *digits = json_flag(config, "individual_digits", false) ? DIGIT : DIGIT "+";
        return add_stage(splitter, text_of(digits), false, err);
    }
    if (!json_has_type(config, "ByteLevel"))
        return error_set(err, -ENOTSUP,
                         "the pre-tokenizer %s is not supported, only ByteLevel, "
                         "Split and Digits",
                         json_type_name(config));
    splitter->byte_level = true;
    if (json_flag(config, "add_prefix_space", true))
        splitter->space_stage = splitter->count;
    if (!json_flag(config, "use_regex", true))
        return 0;
    return add_stage(splitter, text_of(byte_level_pattern), false, err);
}

int splitter_open(struct splitter **splitter, const json_t *config, struct error *err)
{
    *splitter = calloc(1, sizeof **splitter);
    if (!*splitter)
        return error_memory(err);
    (*splitter)->space_stage = -1;
    TRY(add_stages(*splitter, config, err));
    if (!(*splitter)->byte_level)
        return error_set(err, -ENOTSUP, "a tokenizer without ByteLevel is not supported");
    return 0;
}

void splitter_close(struct splitter *splitter)
{
    for (int i = 0; splitter && i < splitter->count; i++)
        pcre2_code_free(splitter->stages[i].code);
    free(splitter);
}

static int run_stage(struct run *run, int stage, struct text text);

static int split(struct run *run, int stage, struct text text)
{
    const size_t *bounds = pcre2_get_ovector_pointer(run->match);
    size_t done = 0;
    for (size_t from = 0; from < text.size;) {
        int found = pattern_find(run->match, &run->splitter->stages[stage], text, from, run->err);
        TRY(found);
        if (!found)
            break;
        size_t start = bounds[0], end = bounds[1];
        TRY(run_stage(run, stage + 1, text_slice(text, done, start)));
        TRY(run_stage(run, stage + 1, text_slice(text, start, end)));
        from = done = end;
        if (start == end && end < text.size)
            utf8_next(text, &from);
    }
    return run_stage(run, stage + 1, text_from(text, done));
}

static int run_stage(struct run *run, int stage, struct text text)
{
    if (!text.size)
        return 0;
    if (stage == run->splitter->space_stage && text.data[0] != ' ') {
        run->spaced.size = 0;
        text_append(&run->spaced, " ", 1);
        text_append(&run->spaced, text.data, text.size);
        if (run->spaced.failed)
            return error_memory(run->err);
        text = (struct text){run->spaced.data, run->spaced.size};
    }
    if (stage < run->splitter->count)
        return split(run, stage, text);
    return bpe_encode(run->out, run->bpe, text) ? 0 : error_memory(run->err);
}

int splitter_encode(struct bpe_output *out, const struct splitter *splitter, const struct bpe *bpe,
                    struct text text, struct error *err)
{
    struct run run = {.splitter = splitter, .bpe = bpe, .out = out, .err = err};
    run.match = pcre2_match_data_create(1, NULL);
    int status = run.match ? run_stage(&run, 0, text) : error_memory(err);
    pcre2_match_data_free(run.match);
    text_release(&run.spaced);
    return status;
}
