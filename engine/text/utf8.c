#include "engine/text/utf8.h"

#include <utf8proc.h>

/* How many bytes at the start of `bytes` fit one character, of the `needed` that it has.
 * utf8proc cannot tell an unfinished character from a wrong one. */
static size_t fitting_bytes(const uint8_t *bytes, size_t size, size_t *needed)
{
    uint8_t lead = bytes[0];
    *needed = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead >= 0x80 && (lead < 0xc2 || lead > 0xf4))
        return 0;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    size_t count = 1;
    while (count < *needed && count < size && bytes[count] >= low && bytes[count] <= high) {
        count++;
        low = 0x80;
        high = 0xbf;
    }
    return count;
}

size_t utf8_valid_size(struct text text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t at = 0;
    while (at < text.size) {
        size_t needed = 1;
        if (bytes[at] >= 0x80 && fitting_bytes(bytes + at, text.size - at, &needed) != needed)
            break;
        at += needed;
    }
    return at;
}

size_t utf8_append_lossy(struct text_buffer *out, struct text bytes)
{
    for (;;) {
        size_t valid = utf8_valid_size(bytes);
        text_append(out, bytes.data, valid);
        if (valid == bytes.size)
            return 0;
        bytes = text_from(bytes, valid);
        size_t needed;
        size_t fitting = fitting_bytes((const uint8_t *)bytes.data, bytes.size, &needed);
        if (fitting == bytes.size)
            return fitting;
        text_append(out, UTF8_REPLACEMENT, 3);
        bytes = text_from(bytes, fitting ? fitting : 1);
    }
}

void utf8_append(struct text_buffer *out, int32_t code)
{
    uint8_t bytes[4];
    text_append(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

int32_t utf8_next(struct text text, size_t *offset)
{
    int32_t code;
    *offset += (size_t)utf8proc_iterate((const uint8_t *)text.data + *offset,
                                        (utf8proc_ssize_t)(text.size - *offset), &code);
    return code;
}

int32_t utf8_previous(struct text text, size_t *offset)
{
    do
        --*offset;
    while ((text.data[*offset] & 0xc0) == 0x80);
    size_t start = *offset;
    return utf8_next(text, &start);
}

bool unicode_is_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}
