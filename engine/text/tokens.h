/* The plain data that text functions take and give. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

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

static inline struct text text_slice(struct text text, size_t start, size_t end)
{
    return (struct text){start ? text.data + start : text.data, end - start};
}

static inline struct text text_from(struct text text, size_t start)
{
    return text_slice(text, start, text.size);
}

static inline struct text text_of(const char *string)
{
    return (struct text){string, strlen(string)};
}

/* Orders as memcmp() does, a prefix first. */
static inline int text_compare(struct text left, struct text right)
{
    size_t common = left.size < right.size ? left.size : right.size;
    int order = common ? memcmp(left.data, right.data, common) : 0;
    return order ? order : (left.size > right.size) - (left.size < right.size);
}
