#include "engine/text/pattern.h"

#include "engine/base/macros.h"
#include "engine/base/text_buffer.h"

#include <ctype.h>
#include <string.h>

static int refuse(struct text rest, struct error *err)
{
    return error_set(err, -ENOTSUP, "the pattern syntax \"%.2s\" is not supported", rest.data);
}

static int pcre2_failure(int code, struct error *err)
{
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof message);
    bool memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
    return error_set(err, memory ? -ENOMEM : -EINVAL, "the tokenizer's pattern: %s", message);
}

/* Each translator returns how many bytes it took. The source ends with a NUL. */
static int translate_escape(struct text_buffer *out, struct text rest, struct error *err)
{
    char letter = rest.data[1];
    if (letter == 's' || letter == 'S') {
        /* PCRE2's own \s also matches U+180E. */
        text_printf(out, "\\%c{White_Space}", letter == 's' ? 'p' : 'P');
        return 2;
    }
    const char *brace = letter == 'p' || letter == 'P' ? strchr(rest.data, '}') : NULL;
    if (!brace && (!letter || (isalnum((uint8_t)letter) && !strchr("dDfnrt", letter))))
        return refuse(rest, err);
    size_t size = brace ? (size_t)(brace + 1 - rest.data) : 2;
    text_append(out, rest.data, size);
    return (int)size;
}

static bool reads_differently(const char *at, bool in_class)
{
    if (in_class)
        return *at == '[' || !strncmp(at, "&&", 2);
    return !strncmp(at, "}+", 2) || !strncmp(at, "{,", 2) || !strncmp(at, "(*", 2) ||
           !strncmp(at, "(?m", 3);
}

static int translate(struct text_buffer *out, struct text source, struct error *err)
{
    bool in_class = false;
    for (size_t at = 0; at < source.size;) {
        struct text rest = text_from(source, at);
        if (*rest.data == '\\') {
            int taken = translate_escape(out, rest, err);
            TRY(taken);
            at += (size_t)taken;
            continue;
        }
        if (reads_differently(rest.data, in_class))
            return refuse(rest, err);
        in_class = in_class ? *rest.data != ']' : *rest.data == '[';
        text_append(out, rest.data, 1);
        at++;
    }
    return out->failed ? error_memory(err) : 0;
}

int pattern_compile(struct pattern *pattern, struct text source, bool literal, struct error *err)
{
    CLEANUP(text_release) struct text_buffer translated = {0};
    if (!literal && source.size) {
        TRY(translate(&translated, source, err));
        source = (struct text){translated.data, translated.size};
    }
    uint32_t options = PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
    int code;
    size_t offset;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)source.data, source.size, options, &code, &offset, NULL);
    if (!pattern->code)
        return pcre2_failure(code, err);
    pattern->jitted = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return 0;
}

int pattern_find(pcre2_match_data *match, const struct pattern *pattern, struct text text,
                 size_t start, struct error *err)
{
    /* Checking the UTF-8 again on every call would make a loop of them quadratic. */
    int found = (pattern->jitted ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.data, text.size, start, PCRE2_NO_UTF_CHECK, match, NULL);
    if (found == PCRE2_ERROR_NOMATCH)
        return 0;
    return found < 0 ? pcre2_failure(found, err) : 1;
}
