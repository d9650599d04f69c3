#include "engine/text/pattern.h"

#include "engine/base/macros.h"
#include "engine/base/text_buffer.h"

#include <ctype.h>
#include <string.h>

typedef int32_t code_range[2];

/* What Unicode 15 and 16 added: `tokenizers` knows these characters, and PCRE2 10.42 does not. */
static const code_range newer_letters[] = {
    {0x1c89, 0x1c8a},   {0xa7cb, 0xa7cd},   {0xa7da, 0xa7dc},   {0x105c0, 0x105f3},
    {0x10d4a, 0x10d65}, {0x10d6f, 0x10d85}, {0x10ec2, 0x10ec4}, {0x1123f, 0x11240},
    {0x11380, 0x11389}, {0x1138b, 0x1138b}, {0x1138e, 0x1138e}, {0x11390, 0x113b5},
    {0x113b7, 0x113b7}, {0x113d1, 0x113d1}, {0x113d3, 0x113d3}, {0x11bc0, 0x11be0},
    {0x11f02, 0x11f02}, {0x11f04, 0x11f10}, {0x11f12, 0x11f33}, {0x1342f, 0x1342f},
    {0x13441, 0x13446}, {0x13460, 0x143fa}, {0x16100, 0x1611d}, {0x16d40, 0x16d6c},
    {0x18cff, 0x18cff}, {0x1b132, 0x1b132}, {0x1b155, 0x1b155}, {0x1df25, 0x1df2a},
    {0x1e030, 0x1e06d}, {0x1e4d0, 0x1e4eb}, {0x1e5d0, 0x1e5ed}, {0x1e5f0, 0x1e5f0},
    {0x2b739, 0x2b739}, {0x2ebf0, 0x2ee5d}, {0x31350, 0x323af}, {0},
};
static const code_range newer_numbers[] = {
    {0x10d40, 0x10d49},
    {0x116d0, 0x116e3},
    {0x11bf0, 0x11bf9},
    {0x11f50, 0x11f59},
    {0x16130, 0x16139},
    {0x16d70, 0x16d79},
    {0x1ccf0, 0x1ccf9},
    {0x1d2c0, 0x1d2d3},
    {0x1e4f0, 0x1e4f9},
    {0x1e5f1, 0x1e5fa},
    {0},
};
static const code_range newer_marks[] = {
    {0x897, 0x897},
    {0xcf3, 0xcf3},
    {0xece, 0xece},
    {0x10d69, 0x10d6d},
    {0x10efc, 0x10eff},
    {0x11241, 0x11241},
    {0x113b8, 0x113c0},
    {0x113c2, 0x113c2},
    {0x113c5, 0x113c5},
    {0x113c7, 0x113ca},
    {0x113cc, 0x113d0},
    {0x113d2, 0x113d2},
    {0x113e1, 0x113e2},
    {0x11f00, 0x11f01},
    {0x11f03, 0x11f03},
    {0x11f34, 0x11f3a},
    {0x11f3e, 0x11f42},
    {0x11f5a, 0x11f5a},
    {0x13440, 0x13440},
    {0x13447, 0x13455},
    {0x1611e, 0x1612f},
    {0x1e08f, 0x1e08f},
    {0x1e4ec, 0x1e4ef},
    {0x1e5ee, 0x1e5ef},
    {0},
};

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

static void append_escape(struct text_buffer *out, struct text escape, bool in_class)
{
    struct text name = text_from(escape, 2);
    const code_range *newer = !text_compare(name, text_of("{L}"))   ? newer_letters
                              : !text_compare(name, text_of("{N}")) ? newer_numbers
                              : !text_compare(name, text_of("{M}")) ? newer_marks
                                                                    : NULL;
    bool negated = escape.data[1] == 'P';
    if (!newer || (negated && in_class)) {
        text_append(out, escape.data, escape.size);
        return;
    }
    text_printf(out, "%s\\p%.3s", in_class ? "" : negated ? "[^" : "[", name.data);
    for (; (*newer)[0]; newer++)
        text_printf(out, "\\x{%x}-\\x{%x}", (*newer)[0], (*newer)[1]);
    text_append(out, "]", !in_class);
}

/* Returns how many bytes it took. The source ends with a NUL. */
static int translate_escape(struct text_buffer *out, struct text rest, bool in_class,
                            struct error *err)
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
    append_escape(out, text_slice(rest, 0, size), in_class);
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
            int taken = translate_escape(out, rest, in_class, err);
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
