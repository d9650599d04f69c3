/* Turns generated tokens' bytes into text that is safe to send: valid UTF-8, with nothing of a stop
 * string. Bytes that may still become a character or a stop string are held back. */
#pragma once

#include "engine/base/text_buffer.h"
#include "engine/text/tokens.h"

struct reply_text;

/* Copies the stop strings, none of which is empty. NULL without memory. */
struct reply_text *reply_text_new(const struct text *stops, int count);
/* Another with the stop strings of `first`, which must be unused as yet and live while this one is
 * used. Their tables are large, so a list of prompts shares them. */
struct reply_text *reply_text_like(const struct reply_text *first);
void reply_text_free(struct reply_text *reply);

/* Appends to `out` what can be sent now. Returns true once a stop string has ended the reply. */
bool reply_text_push(struct reply_text *reply, struct text bytes, struct text_buffer *out);

/* At any other ending, appends what was held, less an unfinished character. */
void reply_text_flush(struct reply_text *reply, struct text_buffer *out);
