/* Text as people save it. */
#pragma once

#include "engine/engine.h"

#include <string.h>

static inline struct text without_byte_order_mark(struct text text)
{
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        return (struct text){text.data + 3, text.size - 3};
    return text;
}
