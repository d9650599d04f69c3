#include "engine/text/json_fields.h"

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
    int64_t id;
    return json_whole_number(&id, number, 0, limit - 1) ? (int32_t)id : -1;
}
