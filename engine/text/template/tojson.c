#include "engine/text/template/tojson.h"

#include <stdio.h>

struct writer {
    struct template_job *job;
    struct builder out;
    int64_t indent;
};

static void put(struct writer *writer, const char *literal)
{
    builder_append(writer->job, &writer->out, string_of(literal));
}

static void write_string(struct writer *writer, struct string string)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    put(writer, "\"");
    size_t done = 0;
    for (size_t at = 0; at < string.text.size; at++) {
        uint8_t byte = (uint8_t)string.text.data[at];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        const char *known = byte ? strchr(special, byte) : NULL;
        char escape[8];
        snprintf(escape, sizeof escape, known ? "\\%c" : "\\u%04x",
                 known ? letters[known - special] : byte);
        const char *marks = string.marks && string.marks[at] ? "\1\1\1\1\1\1" : NULL;
        builder_append(writer->job, &writer->out, string_slice(string, done, at));
        builder_append(writer->job, &writer->out, (struct string){text_of(escape), marks});
        done = at + 1;
    }
    builder_append(writer->job, &writer->out, string_slice(string, done, string.text.size));
    put(writer, "\"");
}

static void break_line(struct writer *writer, int level)
{
    if (writer->indent < 0)
        return;
    put(writer, "\n");
    for (int i = 0; i < level; i++)
        for (int64_t j = 0; j < writer->indent && !writer->job->status; j++)
            put(writer, " ");
}

static void write_value(struct writer *writer, struct value value, int level);

static void write_container(struct writer *writer, struct value value, int level)
{
    bool dict = value.kind == VALUE_DICT;
    put(writer, dict ? "{" : "[");
    for (size_t i = 0; i < value.items->count && !writer->job->status; i++) {
        if (i)
            put(writer, writer->indent < 0 ? ", " : ",");
        break_line(writer, level + 1);
        if (dict) {
            struct value key = value.items->at[i++];
            const char *quote = key.kind == VALUE_STRING ? "" : "\"";
            put(writer, quote);
            write_value(writer, key, level + 1);
            put(writer, quote);
            put(writer, ": ");
        }
        write_value(writer, value.items->at[i], level + 1);
    }
    if (value.items->count)
        break_line(writer, level);
    put(writer, dict ? "}" : "]");
}

static void write_value(struct writer *writer, struct value value, int level)
{
    if (!job_enter(writer->job))
        return;
    if (value.kind == VALUE_STRING)
        write_string(writer, value.string);
    else if (value.kind == VALUE_LIST || value.kind == VALUE_DICT)
        write_container(writer, value, level);
    else if (value.kind == VALUE_INTEGER)
        builder_append(writer->job, &writer->out, value_print(writer->job, value));
    else if (value.kind == VALUE_BOOLEAN)
        put(writer, value.integer ? "true" : "false");
    else if (value.kind == VALUE_NONE)
        put(writer, "null");
    else
        job_fail(writer->job, -EINVAL, "cannot write %s as JSON", value_kind_name(value));
    job_leave(writer->job);
}

struct string value_to_json(struct template_job *job, struct value value, int64_t indent)
{
    struct writer writer = {.job = job, .indent = indent};
    write_value(&writer, value, 0);
    return builder_string(&writer.out);
}
