/* The plain data that text functions take and give. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Borrowed bytes, which may hold NULs. */
struct text {
    const char *data;
    size_t size;
};

/* The owner frees `ids`. */
struct tokens {
    int32_t *ids;
    int count;
};

struct chat_message {
    struct text role, content;
};
