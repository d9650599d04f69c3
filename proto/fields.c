#include "proto/fields.h"

#include <math.h>
#include <string.h>
#include <strings.h>

json_t *field_get(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

const char *field_among(const json_t *object, const char *const *names)
{
    for (const char *const *name = names; *name; name++)
        if (field_get(object, *name))
            return *name;
    return names[0];
}

/* Only json_number_value() reads both kinds of number: the others give 0 for the wrong one. */
bool value_is_integer(const json_t *value, double low, double high)
{
    double number = json_number_value(value);
    return json_is_number(value) && number == floor(number) && number >= low && number <= high;
}

bool value_is_word(const json_t *value, const char *word)
{
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcasecmp(json_string_value(value), word) == 0;
}

int field_bool(bool *out, const json_t *object, const char *name, struct error *err)
{
    const json_t *value = field_get(object, name);
    if (!value)
        return 0;
    if (!json_is_boolean(value))
        return error_set(err, -EINVAL, "`%s` must be true or false", name);
    *out = json_is_true(value);
    return 0;
}

int field_int(int *out, const json_t *object, const char *name, int low, int high,
              struct error *err)
{
    const json_t *value = field_get(object, name);
    if (!value)
        return 0;
    if (!value_is_integer(value, low, high))
        return error_set(err, -EINVAL, "`%s` must be an integer from %d to %d", name, low, high);
    *out = (int)json_number_value(value);
    return 0;
}

int field_real(float *out, const json_t *object, const char *name, double low, double high,
               struct error *err)
{
    const json_t *value = field_get(object, name);
    if (!value)
        return 0;
    double number = json_number_value(value);
    if (!json_is_number(value) || number < low || number > high)
        return error_set(err, -EINVAL, "`%s` must be a number from %g to %g", name, low, high);
    *out = (float)number;
    return 0;
}

int field_object(json_t **out, const json_t *object, const char *name, struct error *err)
{
    json_t *value = field_get(object, name);
    if (value && !json_is_object(value))
        return error_set(err, -EINVAL, "`%s` must be an object", name);
    if (value)
        *out = value;
    return 0;
}

int value_copy_text(struct text_buffer *out, const json_t *string, struct error *err)
{
    text_append(out, json_string_value(string), json_string_length(string));
    return out->failed ? error_memory(err) : 0;
}
