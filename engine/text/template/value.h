/* A template's values, which behave as Python's do. They are small, passed by copy, and point into
 * a job's memory or the caller's. Only a namespace ever changes.
 *
 * Each byte of a string carries a mark that says whether it came from a message. Every operation
 * moves marks with their bytes, which is how a message can never spell a control token. */
#pragma once

#include "engine/text/template/job.h"
#include "engine/text/tokens.h"

enum value_kind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_FUNCTION,
};

/* Valid UTF-8. `marks` is NULL if no byte is marked. */
struct string {
    struct text text;
    const char *marks;
};

/* A list's items; for a dict or a namespace, keys and values in turn. */
struct items {
    struct value *at;
    size_t count, capacity;
};

struct value {
    enum value_kind kind;
    union {
        int64_t integer;
        struct string string;
        struct items *items;
    };
};

/* A string being built. Zero-initialise it. */
struct builder {
    char *data, *marks;
    size_t size, capacity;
};

#define UNDEFINED ((struct value){.kind = VALUE_UNDEFINED})
#define NONE ((struct value){.kind = VALUE_NONE})
#define BOOLEAN(truth) ((struct value){.kind = VALUE_BOOLEAN, .integer = (bool)(truth)})
#define INTEGER(number) ((struct value){.kind = VALUE_INTEGER, .integer = (int64_t)(number)})
#define STRING(...) ((struct value){.kind = VALUE_STRING, .string = (__VA_ARGS__)})

/* job_fail(), evaluating to an undefined value. */
#define value_fail(job, ...) (job_fail(job, -EINVAL, __VA_ARGS__), UNDEFINED)

static inline struct string string_of(const char *literal)
{
    return (struct string){text_of(literal), NULL};
}

static inline bool value_is_number(struct value value)
{
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOLEAN;
}

static inline bool value_is_absent(struct value value)
{
    return value.kind == VALUE_UNDEFINED || value.kind == VALUE_NONE;
}

struct string string_slice(struct string string, size_t start, size_t end);

/* Without the `characters`, or without white space if that is NULL, on the chosen sides. */
enum sides { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };
struct string string_strip(struct string string, const struct text *characters, enum sides sides);
bool python_is_space(int32_t code);

void builder_append(struct template_job *job, struct builder *builder, struct string string);
struct string builder_string(const struct builder *builder);

/* An empty list, dict or namespace. Adding to what a failed job returned does nothing. */
struct value value_container(struct template_job *job, enum value_kind kind);
void value_append(struct template_job *job, struct value list, struct value item);
void value_put(struct template_job *job, struct value dict, struct value key, struct value item);

/* The key's value in a dict or a namespace, or NULL. */
struct value *value_find(struct template_job *job, struct value dict, struct value key);

const char *value_kind_name(struct value value);
bool value_is_true(struct value value);
bool value_equal(struct template_job *job, struct value left, struct value right);

/* Python's str(); containers are refused. */
struct string value_print(struct template_job *job, struct value value);

/* What a loop over the value visits. */
struct items value_iterate(struct template_job *job, struct value value);
struct value value_from_items(struct template_job *job, struct items items);
