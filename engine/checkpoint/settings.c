#include "engine/checkpoint/settings.h"

#include "engine/base/json_parser.h"

#include <float.h>
#include <limits.h>
#include <string.h>

const json_t *setting(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static int parse_whole(int *whole, const json_t *value, int least, const char *key,
                       struct error *err)
{
    int64_t number;
    if (!json_whole_number(&number, value, least, INT_MAX))
        return error_set(err, -EINVAL, "%s must be a whole number from %d to %d", key, least,
                         INT_MAX);
    *whole = (int)number;
    return 0;
}

int setting_size(int *size, const json_t *object, const char *key, struct error *err)
{
    const json_t *value = setting(object, key);
    if (!value)
        return *size ? 0 : error_set(err, -EINVAL, "%s is missing", key);
    return parse_whole(size, value, 0, key, err);
}

int setting_positive(double *real, const json_t *object, const char *key, struct error *err)
{
    const json_t *value = setting(object, key);
    if (value)
        *real = json_number_value(value);
    if (*real < FLT_MIN || *real > FLT_MAX)
        return error_set(err, -EINVAL, "%s must be a positive number", key);
    return 0;
}

int setting_flag(bool *flag, const json_t *object, const char *key, struct error *err)
{
    const json_t *value = setting(object, key);
    if (value && !json_is_boolean(value))
        return error_set(err, -EINVAL, "%s must be true or false", key);
    if (value)
        *flag = json_is_true(value);
    return 0;
}

int setting_list(int *list, int *count, int capacity, const json_t *object, const char *key,
                 struct error *err)
{
    const json_t *value = setting(object, key);
    if (!value)
        return 0;
    size_t size = json_is_array(value) ? json_array_size(value) : 1;
    if (size > (size_t)capacity)
        return error_set(err, -EINVAL, "%s has more than %d entries", key, capacity);
    for (size_t i = 0; i < size; i++)
        TRY(parse_whole(&list[i], json_is_array(value) ? json_array_get(value, i) : value, 0, key,
                        err));
    *count = (int)size;
    return 0;
}

int setting_expect(const json_t *object, const char *key, const char *supported, struct error *err)
{
    const json_t *value = setting(object, key);
    if (!value)
        return 0;
    CLEANUP(json_decref) json_t *expected = NULL;
    if (json_parse(&expected, NULL, supported, strlen(supported),
                   JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL) < 0)
        return error_memory(err);
    if (json_equal(value, expected))
        return 0;
    CLEANUP(free) char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    if (!text)
        return error_memory(err);
    return error_set(err, -ENOTSUP, "%s = %.80s is not supported", key, text);
}
