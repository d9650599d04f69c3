/* utf8proc decomposes and composes, but the marks are put in order here: its own sort is quadratic
 * in a run of them. Only the stretches of text that could change are decoded. */
#include "engine/text/nfc.h"

#include "engine/base/macros.h"
#include "engine/text/utf8.h"

#include <utf8proc.h>

enum {
    FIRST_MARK = 0x300, /* nothing below it changes, or combines with what stands before it */
    FIRST_MARK_LEAD = 0xcc,
    MAX_DECOMPOSITION = 4,
    CODE_BITS = 21,
};

/* Characters that take no part in normalizing. `tokenizers` has the tables of Unicode 9, and leaves
 * later marks alone. U+11A7 is here because utf8proc would swallow it after a Hangul syllable. */
static const int32_t inert_ranges[][2] = {
    {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
    {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x11a7, 0x11a7},
    {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},
    {0x10d24, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e},
    {0x11839, 0x11a99}, {0x11d42, 0x11f42}, {0x16ff0, 0x16ff1}, {0x1e08f, 0x1e4ef},
};

static bool is_inert(int32_t code)
{
    for (size_t i = 0; i < COUNT_OF(inert_ranges) && code >= inert_ranges[i][0]; i++)
        if (code <= inert_ranges[i][1])
            return true;
    return false;
}

static unsigned mark_class(int32_t code)
{
    return (unsigned)utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static bool sort_marks(int32_t *marks, size_t count)
{
    CLEANUP(free) uint64_t *keys = malloc(count * sizeof *keys);
    if (!keys)
        return false;
    for (size_t i = 0; i < count; i++)
        keys[i] = (uint64_t)mark_class(marks[i]) << 56 | i << CODE_BITS | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1 << CODE_BITS) - 1));
    return true;
}

static bool order_marks(int32_t *codes, size_t count)
{
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && mark_class(codes[end]))
            end++;
        if (end - start > 1 && !sort_marks(codes + start, end - start))
            return false;
    }
    return true;
}

static void append_stretch(struct text_buffer *out, struct text text)
{
    CLEANUP(text_release) struct text_buffer decomposed = {0};
    for (size_t at = 0; at < text.size;) {
        int32_t parts[MAX_DECOMPOSITION];
        utf8proc_ssize_t count = utf8proc_decompose_char(
            utf8_next(text, &at), parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
        text_append(&decomposed, parts, (size_t)count * sizeof *parts);
    }
    int32_t *codes = (int32_t *)decomposed.data;
    size_t count = decomposed.size / sizeof *codes;
    if (decomposed.failed || !order_marks(codes, count)) {
        out->failed = true;
        return;
    }
    if (count) {
        utf8proc_ssize_t size =
            utf8proc_reencode(codes, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        text_append(out, codes, (size_t)size);
    }
}

void nfc_append(struct text_buffer *out, struct text text)
{
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        if ((uint8_t)text.data[at] < FIRST_MARK_LEAD) {
            at++;
            continue;
        }
        size_t start = at, end = at;
        if (start > copied && is_inert(utf8_previous(text, &start)))
            start = at;
        while (at < text.size) {
            int32_t code = utf8_next(text, &at);
            if (code < FIRST_MARK || is_inert(code))
                break;
            end = at;
        }
        text_append(out, text.data + copied, start - copied);
        append_stretch(out, text_slice(text, start, end));
        copied = end;
    }
    struct text rest = text_from(text, copied);
    text_append(out, rest.data, rest.size);
}
