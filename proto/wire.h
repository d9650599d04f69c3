/* What requests and replies share: the dialects, and the stated limits of a request. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/text_buffer.h"

#include <stdint.h>

enum {
    WIRE_MAX_BODY = 8 << 20,
    WIRE_MAX_DEPTH = 64,
    WIRE_MAX_VALUES = 1 << 20,
    WIRE_MAX_STRINGS = 1 << 17, /* keys too */
    WIRE_MAX_CONTAINERS = 1 << 16,
    WIRE_MAX_PROMPTS = 256,
    WIRE_MAX_MESSAGES = 8192,
    WIRE_MAX_STOPS = 64,
    WIRE_MAX_STOP_BYTES = 1024,
    WIRE_MAX_TOP_LOGPROBS = 20,
};

enum wire_dialect { WIRE_TGI, WIRE_COMPLETION, WIRE_CHAT };

/* Borrowed bytes, which may hold NULs and need not be UTF-8. */
struct wire_text {
    const char *data;
    size_t size;
};

static inline struct wire_text wire_text_of(const struct text_buffer *buffer)
{
    return (struct wire_text){buffer->data ? buffer->data : "", buffer->size};
}
