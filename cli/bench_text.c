#include "cli/bench_text.h"

#include "engine/base/file.h"
#include "engine/base/macros.h"
#include "engine/eval/text_file.h"

#define LICENCES "/usr/share/common-licenses"

static int read_licences(struct text_buffer *text, struct error *err)
{
    static const char *const names[] = {"Apache-2.0", "Artistic", "GFDL-1.3", "GPL-2",
                                        "GPL-3",      "LGPL-2.1", "MPL-2.0"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        TRY(path_format(path, err, LICENCES "/%s", names[i]));
        int status = text_file_read(text, path, err);
        if (status < 0)
            return error_wrap(err, status, "the default text is missing, so give --text");
    }
    return 0;
}

static void squeeze_spaces(struct text_buffer *text)
{
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++) {
        if ((unsigned char)text->data[i] > ' ')
            text->data[size++] = text->data[i];
        else if (size && text->data[size - 1] != ' ')
            text->data[size++] = ' ';
    }
    text->data[text->size = size] = '\0';
}

int bench_text_read(struct text_buffer *text, const char *path, struct error *err)
{
    TRY(path ? text_file_read(text, path, err) : read_licences(text, err));
    squeeze_spaces(text);
    return text->size ? 0 : error_set(err, -EINVAL, "%s: has no text", path ? path : LICENCES);
}

static size_t next_character(const struct text_buffer *text, size_t offset)
{
    while (offset < text->size && (text->data[offset] & 0xc0) == 0x80)
        offset++;
    return offset;
}

void bench_text_excerpt(struct text_buffer *out, const struct text_buffer *text, double start,
                        size_t size)
{
    for (size_t from = next_character(text, (size_t)(start * text->size)); size; from = 0) {
        size_t taken = next_character(text, MIN(from + size, text->size)) - from;
        text_append(out, text->data + from, taken);
        size -= MIN(size, taken);
    }
}
