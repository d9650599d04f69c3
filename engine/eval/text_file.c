#include "engine/eval/text_file.h"

#include "engine/base/file.h"
#include "engine/base/macros.h"
#include "engine/text/utf8.h"

enum { MAX_TEXT_BYTES = 1 << 30 };

/* In place, so `to` is no longer than `from`. */
static void replace_all(struct text_buffer *text, const char *from, const char *to)
{
    size_t size = 0, from_size = strlen(from);
    for (size_t i = 0; i < text->size;) {
        if (text->data[i] != from[0] || strncmp(text->data + i, from, from_size) != 0) {
            text->data[size++] = text->data[i++];
            continue;
        }
        for (const char *byte = to; *byte; byte++)
            text->data[size++] = *byte;
        i += from_size;
    }
    text->data[text->size = size] = '\0';
}

int text_file_read(struct text_buffer *text, const char *path, struct error *err)
{
    TRY(file_read(text, path, MAX_TEXT_BYTES, err));
    size_t valid = utf8_valid_size((struct text){text->data, text->size});
    if (valid < text->size)
        return error_set(err, -EILSEQ, "%s: byte %zu is not UTF-8", path, valid + 1);
    if (text->size) {
        replace_all(text, "\xef\xbb\xbf", "");
        replace_all(text, "\r\n", "\n");
    }
    return text->size ? 0 : error_set(err, -EINVAL, "%s: has no text", path);
}

int text_file_read_prose(struct text_buffer *text, const char *path, struct error *err)
{
    static const char *const repairs[][2] = {
        {" @-@ ", "-"}, {" <unk>", ""}, {" ,", ","}, {" .", "."}, {" ;", ";"}, {" :", ":"},
    };
    TRY(text_file_read(text, path, err));
    for (size_t i = 0; i < COUNT_OF(repairs); i++)
        replace_all(text, repairs[i][0], repairs[i][1]);
    return 0;
}
