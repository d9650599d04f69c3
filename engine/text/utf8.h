/* UTF-8 as Rust's and Python's strings have it: no surrogates, no overlong forms. */
#pragma once

#include "engine/base/text_buffer.h"
#include "engine/text/tokens.h"

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

/* The size of the longest prefix that is whole, valid characters. */
size_t utf8_valid_size(struct text text);

/* Appends `bytes`, with one U+FFFD for each maximal invalid part. Leaves out a last character that
 * more bytes could finish, and returns its size. */
size_t utf8_append_lossy(struct text_buffer *out, struct text bytes);

void utf8_append(struct text_buffer *out, int32_t code);

/* In valid text, return the character after or before *offset and step over it. */
int32_t utf8_next(struct text text, size_t *offset);
int32_t utf8_previous(struct text text, size_t *offset);

/* Unicode's White_Space property. */
bool unicode_is_space(int32_t code);
