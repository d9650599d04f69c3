#include "engine/text/template/operators.h"

#include "engine/base/macros.h"
#include "engine/text/utf8.h"

const char *operation_symbol(enum operation operation)
{
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">",  ">=", "in",
                                          "+",  "-",  "~", "*",  "//", "%"};
    return symbols[operation];
}

static struct value order_holds(enum operation operation, int order)
{
    if (!order)
        return BOOLEAN(operation == OPERATION_LESS_EQUAL || operation == OPERATION_GREATER_EQUAL);
    return BOOLEAN((order < 0) == (operation <= OPERATION_LESS_EQUAL));
}

static bool is_ordering(enum operation operation)
{
    return operation >= OPERATION_LESS && operation <= OPERATION_GREATER_EQUAL;
}

/* Python rounds a quotient down, where C rounds it towards zero. */
static struct value divide(struct template_job *job, enum operation operation, int64_t a, int64_t b)
{
    if (!b || (a == INT64_MIN && b == -1))
        return value_fail(job, b ? "an integer overflows" : "division by zero");
    bool rounded_up = a % b && (a < 0) != (b < 0);
    return INTEGER(operation == OPERATION_DIVIDE ? a / b - rounded_up : a % b + rounded_up * b);
}

static struct value arithmetic(struct template_job *job, enum operation operation, int64_t a,
                               int64_t b)
{
    if (is_ordering(operation))
        return order_holds(operation, (a > b) - (a < b));
    if (operation == OPERATION_DIVIDE || operation == OPERATION_MODULO)
        return divide(job, operation, a, b);
    int64_t result;
    bool overflow = operation == OPERATION_ADD        ? __builtin_add_overflow(a, b, &result)
                    : operation == OPERATION_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                                                      : __builtin_mul_overflow(a, b, &result);
    return overflow ? value_fail(job, "an integer overflows") : INTEGER(result);
}

static struct value concatenate(struct template_job *job, struct value left, struct value right)
{
    struct builder joined = {0};
    builder_append(job, &joined, value_print(job, left));
    builder_append(job, &joined, value_print(job, right));
    return STRING(builder_string(&joined));
}

static struct value join_lists(struct template_job *job, struct items left, struct items right)
{
    struct value joined = value_from_items(job, left); /* full, so appending copies it */
    for (size_t i = 0; i < right.count; i++)
        value_append(job, joined, right.at[i]);
    return joined;
}

static struct value repeat(struct template_job *job, struct string string, int64_t times)
{
    struct builder repeated = {0};
    for (int64_t i = 0; i < times && job_spend(job, 1); i++)
        builder_append(job, &repeated, string);
    return STRING(builder_string(&repeated));
}

static struct value contains(struct template_job *job, struct value whole, struct value part)
{
    if (whole.kind == VALUE_DICT)
        return BOOLEAN(value_find(job, whole, part));
    if (whole.kind == VALUE_STRING) {
        if (part.kind != VALUE_STRING)
            return value_fail(job, "cannot look for %s in a string", value_kind_name(part));
        struct text text = whole.string.text, wanted = part.string.text;
        return BOOLEAN(memmem(text.data, text.size, wanted.data, wanted.size));
    }
    struct items items = value_iterate(job, whole);
    for (size_t i = 0; i < items.count; i++)
        if (value_equal(job, items.at[i], part))
            return BOOLEAN(true);
    return BOOLEAN(false);
}

struct value value_operate(struct template_job *job, enum operation operation, struct value left,
                           struct value right)
{
    if (operation == OPERATION_EQUAL || operation == OPERATION_UNEQUAL)
        return BOOLEAN(value_equal(job, left, right) == (operation == OPERATION_EQUAL));
    if (operation == OPERATION_IN)
        return contains(job, right, left);
    bool strings = left.kind == VALUE_STRING && right.kind == VALUE_STRING;
    if (operation == OPERATION_CONCATENATE || (operation == OPERATION_ADD && strings))
        return concatenate(job, left, right);
    if (value_is_number(left) && value_is_number(right))
        return arithmetic(job, operation, left.integer, right.integer);
    if (is_ordering(operation) && strings)
        return order_holds(operation, text_compare(left.string.text, right.string.text));
    if (operation == OPERATION_ADD && left.kind == VALUE_LIST && right.kind == VALUE_LIST)
        return join_lists(job, *left.items, *right.items);
    if (operation == OPERATION_MULTIPLY && left.kind == VALUE_STRING && value_is_number(right))
        return repeat(job, left.string, right.integer);
    return value_fail(job, "cannot apply %s to %s and %s", operation_symbol(operation),
                      value_kind_name(left), value_kind_name(right));
}

int64_t value_length(struct template_job *job, struct value value)
{
    if (value.kind != VALUE_STRING)
        return (int64_t)value_iterate(job, value).count;
    int64_t length = 0;
    for (size_t at = 0; at < value.string.text.size; at++)
        length += (value.string.text.data[at] & 0xc0) != 0x80;
    return length;
}

/* The characters from `start` to before `stop`, which are both within the string. */
static struct value substring(struct string string, int64_t start, int64_t stop)
{
    size_t from = 0;
    for (int64_t i = 0; i < start; i++)
        utf8_next(string.text, &from);
    size_t to = from;
    for (int64_t i = start; i < stop; i++)
        utf8_next(string.text, &to);
    return STRING(string_slice(string, from, to));
}

struct value value_subscript(struct template_job *job, struct value container, struct value key)
{
    if (container.kind == VALUE_UNDEFINED) {
        struct text name = value_print(job, key).text;
        return value_fail(job, "cannot read \"%.*s\" of an undefined value",
                          (int)MIN(name.size, 80), name.data);
    }
    if (container.kind == VALUE_DICT || container.kind == VALUE_NAMESPACE) {
        const struct value *found = value_find(job, container, key);
        return found ? *found : UNDEFINED;
    }
    if (!value_is_number(key) || (container.kind != VALUE_LIST && container.kind != VALUE_STRING))
        return UNDEFINED;
    int64_t length = value_length(job, container);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return UNDEFINED;
    return container.kind == VALUE_LIST ? container.items->at[index]
                                        : substring(container.string, index, index + 1);
}

static int64_t slice_bound(struct value bound, int64_t length, bool backward, int64_t otherwise)
{
    if (value_is_absent(bound))
        return otherwise;
    int64_t index = bound.integer < 0 ? bound.integer + length : bound.integer;
    return CLAMP(index, -(int64_t)backward, length - backward);
}

static struct value pick(struct template_job *job, struct value container, int64_t start,
                         int64_t stop, int64_t step)
{
    struct items items = value_iterate(job, container);
    struct value list = value_container(job, VALUE_LIST);
    struct builder string = {0};
    for (int64_t i = start; (step < 0 ? i > stop : i < stop) && !job->status; i += step) {
        if (container.kind == VALUE_LIST)
            value_append(job, list, items.at[i]);
        else
            builder_append(job, &string, items.at[i].string);
    }
    return container.kind == VALUE_LIST ? list : STRING(builder_string(&string));
}

struct value value_slice(struct template_job *job, struct value container,
                         const struct value bounds[3])
{
    if (container.kind != VALUE_LIST && container.kind != VALUE_STRING)
        return value_fail(job, "cannot slice %s", value_kind_name(container));
    for (int i = 0; i < 3; i++)
        if (!value_is_absent(bounds[i]) && !value_is_number(bounds[i]))
            return value_fail(job, "a slice's bound is %s", value_kind_name(bounds[i]));
    int64_t length = value_length(job, container);
    int64_t step = value_is_absent(bounds[2]) ? 1 : MIN(bounds[2].integer, length + 1);
    if (!step)
        return value_fail(job, "a slice's step is zero");
    bool backward = step < 0;
    int64_t start = slice_bound(bounds[0], length, backward, backward ? length - 1 : 0);
    int64_t stop = slice_bound(bounds[1], length, backward, backward ? -1 : length);
    if (step != 1)
        return pick(job, container, start, stop, step);
    if (container.kind == VALUE_STRING)
        return substring(container.string, start, stop);
    struct items shared = {0};
    if (start < stop)
        shared = (struct items){.at = container.items->at + start, .count = (size_t)(stop - start)};
    return value_from_items(job, shared);
}
