#include "engine/base/text_buffer.h"

#include "engine/base/macros.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool make_room(struct text_buffer *buffer, size_t size)
{
    if (!buffer->failed && size >= buffer->capacity - buffer->size) {
        size_t capacity = MAX(2 * buffer->capacity, buffer->size + size + 64);
        char *data = realloc(buffer->data, capacity);
        if (data) {
            buffer->data = data;
            buffer->capacity = capacity;
        }
        buffer->failed = !data;
    }
    return !buffer->failed;
}

void text_append(struct text_buffer *buffer, const void *bytes, size_t size)
{
    if (!make_room(buffer, size))
        return;
    if (size)
        memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void text_printf(struct text_buffer *buffer, const char *format, ...)
{
    CLEANUP(free) char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) {
        text = NULL;
        buffer->failed = true;
        return;
    }
    text_append(buffer, text, (size_t)size);
}

void text_release(struct text_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct text_buffer){0};
}
