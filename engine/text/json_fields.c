#include "engine/text/json_fields.h"

#include "engine/base/file.h"
#include "engine/base/macros.h"
#include "engine/text/utf8.h"

#include <math.h>
#include <string.h>

enum { MAX_FILE_BYTES = 128 << 20 };

struct text text_without_mark(struct text text)
{
    return text_from(text, text.size >= 3 && !memcmp(text.data, "\xef\xbb\xbf", 3) ? 3 : 0);
}

int json_object_read(json_t **root, const char *path, struct error *err)
{
    CLEANUP(text_release) struct text_buffer file = {0};
    TRY(file_read(&file, path, MAX_FILE_BYTES, err));
    struct text text = text_without_mark((struct text){file.data, file.size});
    json_error_t fault;
    *root = json_loadb(text.data, text.size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &fault);
    if (!*root) {
        int readable = (int)utf8_valid_size((struct text){fault.text, strlen(fault.text)});
        return error_set(err, -EINVAL, "%s: line %d: %.*s", path, fault.line, readable, fault.text);
    }
    if (json_is_object(*root))
        return 0;
    json_decref(TAKE(*root));
    return error_set(err, -EINVAL, "%s: not a JSON object", path);
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

bool json_flag(const json_t *object, const char *key, bool otherwise)
{
    const json_t *member = json_member(object, key);
    return member ? json_is_true(member) : otherwise;
}

const char *json_type_name(const json_t *object)
{
    const char *type = json_string_value(json_object_get(object, "type"));
    return type ? type : "(none)";
}

bool json_has_type(const json_t *object, const char *type)
{
    return !strcmp(json_type_name(object), type);
}

struct text json_text(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

int32_t json_id(const json_t *number, int32_t limit)
{
    double value = json_is_number(number) ? json_number_value(number) : -1;
    return value >= 0 && value < limit && value == floor(value) ? (int32_t)value : -1;
}
