#include "engine/base/json_file.h"

#include "engine/base/file.h"
#include "engine/base/json_parser.h"

#include <math.h>
#include <string.h>

int json_file_parse(json_t **object, const char *bytes, size_t size, struct error *err)
{
    if (size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2)))
        return error_set(err, -EINVAL, "saved as UTF-16; JSON must be UTF-8");
    size_t mark = size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_error_t fault;
    CLEANUP(json_decref) json_t *root = NULL;
    int status = json_parse(&root, &fault, size ? bytes + mark : "", size - mark,
                            JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL);
    if (status == -ENOMEM)
        return error_memory(err);
    if (status < 0) {
        /* Its text quotes the input, and can cut a character in two. */
        for (char *c = fault.text; *c; c++)
            if (*c & 0x80)
                *c = '?';
        return error_set(err, -EINVAL, "not valid JSON at line %d: %s", fault.line, fault.text);
    }
    if (!json_is_object(root))
        return error_set(err, -EINVAL, "not a JSON object");
    *object = TAKE(root);
    return 0;
}

int json_file_load(json_t **object, const char *path, size_t limit, struct error *err)
{
    CLEANUP(text_release) struct text_buffer text = {0};
    TRY(file_read(&text, path, limit, err));
    int status = json_file_parse(object, text.data, text.size, err);
    return status < 0 ? error_wrap(err, status, "%s", path) : 0;
}

int json_file_save(const char *path, const json_t *object, struct error *err)
{
    CLEANUP(free) char *text = json_dumps(object, JSON_INDENT(2));
    if (!text)
        return error_memory(err);
    return file_replace_parts(path, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2, err);
}

bool json_whole_number(int64_t *number, const json_t *value, int64_t low, int64_t high)
{
    double real = json_number_value(value);
    if (!json_is_number(value) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    if ((int64_t)real < low || (int64_t)real > high)
        return false;
    *number = (int64_t)real;
    return true;
}
