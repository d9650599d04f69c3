#include "engine/text/template/value.h"

#include "engine/base/macros.h"
#include "engine/text/utf8.h"

#include <inttypes.h>
#include <stdio.h>

struct string string_slice(struct string string, size_t start, size_t end)
{
    return (struct string){text_slice(string.text, start, end),
                           string.marks ? string.marks + start : NULL};
}

bool python_is_space(int32_t code)
{
    return unicode_is_space(code) || (code >= 0x1c && code <= 0x1f);
}

static bool is_stripped(int32_t code, const struct text *characters)
{
    if (!characters)
        return python_is_space(code);
    for (size_t at = 0; at < characters->size;)
        if (utf8_next(*characters, &at) == code)
            return true;
    return false;
}

struct string string_strip(struct string string, const struct text *characters, enum sides sides)
{
    size_t start = 0, end = string.text.size;
    for (size_t at = start; sides & SIDE_LEFT && at < end; start = at)
        if (!is_stripped(utf8_next(string.text, &at), characters))
            break;
    for (size_t at = end; sides & SIDE_RIGHT && at > start; end = at)
        if (!is_stripped(utf8_previous(string.text, &at), characters))
            break;
    return string_slice(string, start, end);
}

static void copy_string(char *data, char *marks, struct string string)
{
    memcpy(data, string.text.data, string.text.size);
    if (string.marks)
        memcpy(marks, string.marks, string.text.size);
}

void builder_append(struct template_job *job, struct builder *builder, struct string string)
{
    size_t size = builder->size + string.text.size;
    if (size == builder->size)
        return;
    if (size > builder->capacity) {
        size_t capacity = MAX(size + 32, 2 * builder->capacity);
        char *data = job_allocate(job, capacity, 2);
        if (!data)
            return;
        copy_string(data, data + capacity, builder_string(builder));
        *builder = (struct builder){data, data + capacity, builder->size, capacity};
    }
    copy_string(builder->data + builder->size, builder->marks + builder->size, string);
    builder->size = size;
}

struct string builder_string(const struct builder *builder)
{
    return (struct string){{builder->data ? builder->data : "", builder->size}, builder->marks};
}

struct value value_container(struct template_job *job, enum value_kind kind)
{
    struct items *items = job_allocate(job, 1, sizeof *items);
    return items ? (struct value){.kind = kind, .items = items} : UNDEFINED;
}

struct value value_from_items(struct template_job *job, struct items items)
{
    struct value list = value_container(job, VALUE_LIST);
    if (list.kind == VALUE_LIST)
        *list.items = (struct items){items.at, items.count, items.count};
    return list;
}

void value_append(struct template_job *job, struct value list, struct value item)
{
    if (list.kind == VALUE_UNDEFINED || !job_spend(job, 1))
        return;
    struct items *items = list.items;
    if (items->count == items->capacity) {
        size_t capacity = MAX(2 * items->capacity, 4);
        struct value *grown = job_allocate(job, capacity, sizeof *grown);
        if (!grown)
            return;
        if (items->count)
            memcpy(grown, items->at, items->count * sizeof *grown);
        *items = (struct items){grown, items->count, capacity};
    }
    items->at[items->count++] = item;
}

struct value *value_find(struct template_job *job, struct value dict, struct value key)
{
    for (size_t i = 0; !job->status && dict.kind != VALUE_UNDEFINED && i < dict.items->count;
         i += 2)
        if (value_equal(job, dict.items->at[i], key))
            return &dict.items->at[i + 1];
    return NULL;
}

void value_put(struct template_job *job, struct value dict, struct value key, struct value item)
{
    struct value *known = value_find(job, dict, key);
    if (known) {
        *known = item;
        return;
    }
    value_append(job, dict, key);
    value_append(job, dict, item);
}

const char *value_kind_name(struct value value)
{
    static const char *const names[] = {"an undefined value", "none",   "a boolean", "an integer",
                                        "a string",           "a list", "a dict",    "a namespace",
                                        "a function"};
    return names[value.kind];
}

bool value_is_true(struct value value)
{
    if (value_is_number(value))
        return value.integer;
    if (value.kind == VALUE_STRING)
        return value.string.text.size;
    if (value.kind == VALUE_LIST || value.kind == VALUE_DICT)
        return value.items->count;
    return !value_is_absent(value);
}

static bool containers_equal(struct template_job *job, struct value left, struct value right)
{
    if (left.items->count != right.items->count || !job_enter(job))
        return false;
    bool equal = true;
    for (size_t i = 0; equal && i < left.items->count; i++) {
        const struct value *other = left.kind == VALUE_LIST
                                        ? &right.items->at[i]
                                        : value_find(job, right, left.items->at[i++]);
        equal = other && value_equal(job, left.items->at[i], *other);
    }
    job_leave(job);
    return equal;
}

bool value_equal(struct template_job *job, struct value left, struct value right)
{
    if (!job_spend(job, 1))
        return false;
    if (value_is_number(left) && value_is_number(right))
        return left.integer == right.integer;
    if (left.kind != right.kind)
        return false;
    if (left.kind == VALUE_STRING) {
        struct text a = left.string.text, b = right.string.text;
        return a.size == b.size && job_spend(job, a.size / 64) && !memcmp(a.data, b.data, a.size);
    }
    if (left.kind == VALUE_LIST || left.kind == VALUE_DICT)
        return containers_equal(job, left, right);
    return left.kind == VALUE_NAMESPACE ? left.items == right.items : value_is_absent(left);
}

struct string value_print(struct template_job *job, struct value value)
{
    enum { DIGITS = 24 };
    if (value.kind == VALUE_STRING)
        return value.string;
    if (value.kind == VALUE_NONE)
        return string_of("None");
    if (value.kind == VALUE_BOOLEAN)
        return string_of(value.integer ? "True" : "False");
    char *digits = value.kind == VALUE_INTEGER ? job_allocate(job, DIGITS, 1) : NULL;
    if (digits)
        snprintf(digits, DIGITS, "%" PRId64, value.integer);
    else if (value.kind != VALUE_UNDEFINED)
        job_fail(job, -ENOTSUP, "printing %s is not supported", value_kind_name(value));
    return string_of(digits ? digits : "");
}

struct items value_iterate(struct template_job *job, struct value value)
{
    if (value.kind == VALUE_LIST)
        return *value.items;
    struct items visited = {0};
    struct value list = {.kind = VALUE_LIST, .items = &visited};
    if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.items->count; i += 2)
            value_append(job, list, value.items->at[i]);
    } else if (value.kind == VALUE_STRING) {
        for (size_t start = 0, end = 0; !job->status && end < value.string.text.size; start = end) {
            utf8_next(value.string.text, &end);
            value_append(job, list, STRING(string_slice(value.string, start, end)));
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        job_fail(job, -EINVAL, "%s is not iterable", value_kind_name(value));
    }
    return visited;
}
