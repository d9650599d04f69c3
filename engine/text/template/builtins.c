#include "engine/text/template/builtins.h"

#include "engine/base/macros.h"
#include "engine/text/template/operators.h"
#include "engine/text/template/tojson.h"
#include "engine/text/utf8.h"

#include <time.h>

#define KIND(kind) (1 << VALUE_##kind)

enum { OF_TEXT = 4 }; /* added to a variant by the filters that take any value as text */
enum part { PART_KEYS, PART_VALUES, PART_ITEMS };

static struct value wrong_kind(const struct call *call, struct value value)
{
    return value_fail(call->job, "%s cannot take %s", call->builtin->name, value_kind_name(value));
}

static struct string need_string(const struct call *call, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value.string;
    wrong_kind(call, value);
    return string_of("");
}

static int64_t need_integer(const struct call *call, struct value value, int64_t otherwise)
{
    if (!value_is_number(value) && !value_is_absent(value))
        wrong_kind(call, value);
    return value_is_number(value) ? value.integer : otherwise;
}

static struct string subject_text(const struct call *call)
{
    return call->builtin->variant & OF_TEXT ? value_print(call->job, call->subject)
                                            : need_string(call, call->subject);
}

static struct value strip(const struct call *call)
{
    struct string string = subject_text(call);
    enum sides sides = call->builtin->variant & SIDE_BOTH;
    if (value_is_absent(call->arguments[0]))
        return STRING(string_strip(string, NULL, sides));
    struct text characters = need_string(call, call->arguments[0]).text;
    if (!job_spend(call->job, string.text.size * characters.size / 64))
        return UNDEFINED;
    return STRING(string_strip(string, &characters, sides));
}

static struct value has_affix(const struct call *call)
{
    struct text text = subject_text(call).text;
    struct value given = call->arguments[0];
    struct items affixes = given.kind == VALUE_LIST ? *given.items : (struct items){&given, 1, 1};
    for (size_t i = 0; i < affixes.count; i++) {
        struct text affix = need_string(call, affixes.at[i]).text;
        if (!job_spend(call->job, 1 + affix.size / 64) || affix.size > text.size)
            continue;
        size_t start = call->builtin->variant == SIDE_LEFT ? 0 : text.size - affix.size;
        if (!memcmp(text.data + start, affix.data, affix.size))
            return BOOLEAN(true);
    }
    return BOOLEAN(false);
}

static struct value split_at_spaces(struct template_job *job, struct string rest, int64_t cuts)
{
    struct value parts = value_container(job, VALUE_LIST);
    for (; (rest = string_strip(rest, NULL, SIDE_LEFT)).text.size && !job->status; cuts--) {
        size_t end = 0;
        for (size_t at = 0; at < rest.text.size; end = at)
            if (python_is_space(utf8_next(rest.text, &at)) && cuts)
                break;
        value_append(job, parts, STRING(string_slice(rest, 0, end)));
        rest = string_slice(rest, end, rest.text.size);
    }
    return parts;
}

static struct value split_at(const struct call *call, struct value separator, int64_t cuts)
{
    struct string rest = subject_text(call);
    struct text wanted = need_string(call, separator).text;
    if (!wanted.size)
        return value_fail(call->job, "%s cannot take an empty string", call->builtin->name);
    struct value parts = value_container(call->job, VALUE_LIST);
    for (; cuts && !call->job->status; cuts--) {
        const char *found = memmem(rest.text.data, rest.text.size, wanted.data, wanted.size);
        if (!found)
            break;
        size_t end = (size_t)(found - rest.text.data);
        value_append(call->job, parts, STRING(string_slice(rest, 0, end)));
        rest = string_slice(rest, end + wanted.size, rest.text.size);
    }
    value_append(call->job, parts, STRING(rest));
    return parts;
}

static int64_t need_cuts(const struct call *call, struct value value)
{
    int64_t cuts = need_integer(call, value, -1);
    return cuts < 0 ? INT64_MAX : cuts;
}

static struct value split(const struct call *call)
{
    int64_t cuts = need_cuts(call, call->arguments[1]);
    return value_is_absent(call->arguments[0])
               ? split_at_spaces(call->job, subject_text(call), cuts)
               : split_at(call, call->arguments[0], cuts);
}

static struct value join_parts(struct template_job *job, struct value list, struct string separator)
{
    struct items parts = value_iterate(job, list);
    struct builder joined = {0};
    for (size_t i = 0; i < parts.count && job_spend(job, 1); i++) {
        if (i)
            builder_append(job, &joined, separator);
        builder_append(job, &joined, value_print(job, parts.at[i]));
    }
    return STRING(builder_string(&joined));
}

static struct value join(const struct call *call)
{
    return join_parts(call->job, call->subject, value_print(call->job, call->arguments[0]));
}

static struct value replace(const struct call *call)
{
    struct value parts = split_at(call, call->arguments[0], need_cuts(call, call->arguments[2]));
    return join_parts(call->job, parts, need_string(call, call->arguments[1]));
}

static struct value to_string(const struct call *call)
{
    return STRING(subject_text(call));
}

static struct value to_list(const struct call *call)
{
    return value_from_items(call->job, value_iterate(call->job, call->subject));
}

static struct value to_json(const struct call *call)
{
    if (value_is_true(call->arguments[0]))
        job_fail(call->job, -ENOTSUP, "tojson's ensure_ascii is not supported");
    int64_t indent = need_integer(call, call->arguments[1], -1);
    return STRING(value_to_json(call->job, call->subject, indent));
}

static struct value length(const struct call *call)
{
    return INTEGER(value_length(call->job, call->subject));
}

static struct value end_item(const struct call *call)
{
    return value_subscript(call->job, to_list(call), INTEGER(call->builtin->variant));
}

static struct value or_default(const struct call *call)
{
    bool missing = value_is_true(call->arguments[1]) ? !value_is_true(call->subject)
                                                     : call->subject.kind == VALUE_UNDEFINED;
    if (!missing)
        return call->subject;
    return call->arguments[0].kind == VALUE_UNDEFINED ? STRING(string_of("")) : call->arguments[0];
}

static struct value dict_get(const struct call *call)
{
    if (call->subject.kind != VALUE_DICT)
        return wrong_kind(call, call->subject);
    const struct value *found = value_find(call->job, call->subject, call->arguments[0]);
    if (found)
        return *found;
    return call->arguments[1].kind == VALUE_UNDEFINED ? NONE : call->arguments[1];
}

static struct value dict_parts(const struct call *call)
{
    if (call->subject.kind != VALUE_DICT)
        return wrong_kind(call, call->subject);
    struct value list = value_container(call->job, VALUE_LIST);
    for (size_t i = 0; i < call->subject.items->count; i += 2) {
        struct items pair = {call->subject.items->at + i, 2, 2};
        int part = call->builtin->variant;
        value_append(call->job, list,
                     part == PART_ITEMS ? value_from_items(call->job, pair) : pair.at[part]);
    }
    return list;
}

static struct value is_kind(const struct call *call)
{
    return BOOLEAN(call->builtin->variant & 1 << call->subject.kind);
}

static struct value is_boolean(const struct call *call)
{
    return BOOLEAN(call->subject.kind == VALUE_BOOLEAN &&
                   call->subject.integer == call->builtin->variant);
}

static struct value has_parity(const struct call *call)
{
    if (!value_is_number(call->subject))
        return wrong_kind(call, call->subject);
    return BOOLEAN((call->subject.integer & 1) == call->builtin->variant);
}

static struct value range(const struct call *call)
{
    bool from_zero = value_is_absent(call->arguments[1]);
    int64_t at = from_zero ? 0 : need_integer(call, call->arguments[0], 0);
    int64_t stop = need_integer(call, call->arguments[!from_zero], 0);
    int64_t step = need_integer(call, call->arguments[2], 1);
    if (!step)
        return value_fail(call->job, "range's step is zero");
    struct value list = value_container(call->job, VALUE_LIST);
    while ((step > 0 ? at < stop : at > stop) && !call->job->status) {
        value_append(call->job, list, INTEGER(at));
        if (__builtin_add_overflow(at, step, &at))
            break;
    }
    return list;
}

static struct value raise_exception(const struct call *call)
{
    struct text message = value_print(call->job, call->arguments[0]).text;
    return value_fail(call->job, "%.*s", (int)MIN(message.size, 400), message.data);
}

static struct value strftime_now(const struct call *call)
{
    enum { SIZE = 256 };
    struct string format = need_string(call, call->arguments[0]);
    if (format.marks && memchr(format.marks, 1, format.text.size))
        return value_fail(call->job, "strftime_now cannot take a message's text");
    char *terminated = job_allocate(call->job, format.text.size + 1, 1);
    char *date = job_allocate(call->job, SIZE, 1);
    if (!terminated || !date)
        return UNDEFINED;
    memcpy(terminated, format.text.data, format.text.size);
    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* strftime reads no further arguments */
    struct text text = {date, strftime(date, SIZE, terminated, &now)};
#pragma GCC diagnostic pop
    return STRING((struct string){{date, utf8_valid_size(text)}, NULL});
}

static const struct builtin filters[] = {
    {"count", length, 0, {0}},
    {"default", or_default, 0, {"default_value", "boolean"}},
    {"first", end_item, 0, {0}},
    {"items", dict_parts, PART_ITEMS, {0}},
    {"join", join, 0, {"d"}},
    {"last", end_item, -1, {0}},
    {"length", length, 0, {0}},
    {"list", to_list, 0, {0}},
    {"replace", replace, OF_TEXT, {"old", "new", "count"}},
    {"string", to_string, OF_TEXT, {0}},
    {"tojson", to_json, 0, {"ensure_ascii", "indent"}},
    {"trim", strip, OF_TEXT | SIDE_BOTH, {"chars"}},
    {0},
};

static const struct builtin tests[] = {
    {"boolean", is_kind, KIND(BOOLEAN), {0}},
    {"defined", is_kind, ~KIND(UNDEFINED), {0}},
    {"even", has_parity, 0, {0}},
    {"false", is_boolean, false, {0}},
    {"integer", is_kind, KIND(INTEGER), {0}},
    {"iterable", is_kind, KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(DICT), {0}},
    {"mapping", is_kind, KIND(DICT), {0}},
    {"none", is_kind, KIND(NONE), {0}},
    {"number", is_kind, KIND(INTEGER) | KIND(BOOLEAN), {0}},
    {"odd", has_parity, 1, {0}},
    {"sequence", is_kind, KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(DICT), {0}},
    {"string", is_kind, KIND(STRING), {0}},
    {"true", is_boolean, true, {0}},
    {"undefined", is_kind, KIND(UNDEFINED), {0}},
    {0},
};

static const struct builtin methods[] = {
    {"endswith", has_affix, SIDE_RIGHT, {"suffix"}},
    {"get", dict_get, 0, {"key", "default"}},
    {"items", dict_parts, PART_ITEMS, {0}},
    {"keys", dict_parts, PART_KEYS, {0}},
    {"lstrip", strip, SIDE_LEFT, {"chars"}},
    {"replace", replace, 0, {"old", "new", "count"}},
    {"rstrip", strip, SIDE_RIGHT, {"chars"}},
    {"split", split, 0, {"sep", "maxsplit"}},
    {"startswith", has_affix, SIDE_LEFT, {"prefix"}},
    {"strip", strip, SIDE_BOTH, {"chars"}},
    {"values", dict_parts, PART_VALUES, {0}},
    {0},
};

static const struct builtin functions[] = {
    {"raise_exception", raise_exception, 0, {"message"}},
    {"range", range, 0, {"start", "stop", "step"}},
    {"strftime_now", strftime_now, 0, {"format"}},
    {0},
};

const struct builtin *builtin_find(enum builtin_kind kind, struct text name)
{
    static const struct builtin *const tables[] = {filters, tests, methods, functions};
    for (const struct builtin *builtin = tables[kind]; builtin->name; builtin++)
        if (!text_compare(name, text_of(builtin->name)))
            return builtin;
    return NULL;
}
