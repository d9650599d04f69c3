/* Writes JSON straight into a text buffer. Replies are not built as jansson trees, because they
 * grow token by token, so that little is left to do at a deadline, and because jansson has no value
 * for a 64-bit seed or for part of a character. */
#pragma once

#include "proto/wire.h"

void emit(struct text_buffer *out, const char *json);
/* Appends finished JSON, and inherits a failure to build it. */
void emit_buffer(struct text_buffer *out, const struct text_buffer *json);
/* A comma, unless the list's items are still to begin. */
void emit_separator(struct text_buffer *items);

/* Bytes that are not UTF-8 become U+FFFD. emit_escaped() leaves out the quotes. */
void emit_escaped(struct text_buffer *out, struct wire_text text);
void emit_string(struct text_buffer *out, struct wire_text text);
void emit_name(struct text_buffer *out, const char *text);

/* These write `before`, then the value. NaN is null. */
void emit_real(struct text_buffer *out, const char *before, double value);
void emit_milliseconds(struct text_buffer *out, const char *before, double seconds);
void emit_logprob(struct text_buffer *out, const char *before, float logprob);

/* One server-sent event, in ASCII: some clients split lines at U+2028, and some read Latin-1. */
void emit_event(struct text_buffer *out, const struct text_buffer *json);

bool wire_text_is_utf8(struct wire_text text);
