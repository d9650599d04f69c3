/* Unicode's Normalization Form C, in time near-linear for any text. */
#pragma once

#include "engine/base/text_buffer.h"
#include "engine/text/tokens.h"

/* The text is valid UTF-8. */
void nfc_append(struct text_buffer *out, struct text text);
