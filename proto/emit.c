#include "proto/emit.h"

#include "engine/base/macros.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

/* What OpenAI reports for a token that is all but impossible; JSON has no infinity. */
static const float LEAST_LOGPROB = -9999;

void emit(struct text_buffer *out, const char *json)
{
    text_append(out, json, strlen(json));
}

void emit_buffer(struct text_buffer *out, const struct text_buffer *json)
{
    text_append(out, json->data, json->size);
    out->failed |= json->failed;
}

void emit_separator(struct text_buffer *items)
{
    if (items->size > 0)
        emit(items, ",");
}

/* Returns the character's length; a byte that starts none counts 1 and gives -1. */
static size_t next_character(int32_t *code, const char *at, const char *end)
{
    *code = (unsigned char)*at;
    if (*code < 0x80)
        return 1;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)at, end - at, code);
    return size > 0 ? (size_t)size : 1;
}

static void emit_unit(struct text_buffer *out, int32_t unit)
{
    char escape[] = "\\u0000";
    for (int digit = 0; digit < 4; digit++)
        escape[5 - digit] = "0123456789abcdef"[(unit >> (4 * digit)) & 15];
    emit(out, escape);
}

static void emit_escape(struct text_buffer *out, int32_t code)
{
    static const char *const brief[] = {
        ['\t'] = "\\t", ['\n'] = "\\n", ['\r'] = "\\r", ['"'] = "\\\"", ['\\'] = "\\\\"};
    if (code < 0) {
        emit_unit(out, 0xfffd);
    } else if (code < (int32_t)COUNT_OF(brief) && brief[code]) {
        emit(out, brief[code]);
    } else if (code < 0x10000) {
        emit_unit(out, code);
    } else {
        emit_unit(out, 0xd800 + ((code - 0x10000) >> 10));
        emit_unit(out, 0xdc00 + (code & 0x3ff));
    }
}

static void emit_with_escapes(struct text_buffer *out, struct wire_text text,
                              bool (*needs_escape)(int32_t code))
{
    if (text.size == 0)
        return;
    const char *run = text.data, *end = text.data + text.size;
    for (const char *at = run; at < end;) {
        int32_t code;
        size_t size = next_character(&code, at, end);
        if (needs_escape(code)) {
            text_append(out, run, (size_t)(at - run));
            emit_escape(out, code);
            run = at + size;
        }
        at += size;
    }
    text_append(out, run, (size_t)(end - run));
}

static bool breaks_string(int32_t code)
{
    return code < ' ' || code == '"' || code == '\\';
}

static bool is_beyond_ascii(int32_t code)
{
    return code >= 0x80;
}

void emit_escaped(struct text_buffer *out, struct wire_text text)
{
    emit_with_escapes(out, text, breaks_string);
}

void emit_string(struct text_buffer *out, struct wire_text text)
{
    emit(out, "\"");
    emit_escaped(out, text);
    emit(out, "\"");
}

void emit_name(struct text_buffer *out, const char *text)
{
    emit_string(out, (struct wire_text){text, strlen(text)});
}

static void emit_number(struct text_buffer *out, const char *before, double value, int digits)
{
    if (isfinite(value)) /* the very largest would round up to a number that no parser can hold */
        text_printf(out, "%s%.*g", before, digits, fmin(value, 1e308));
    else
        text_printf(out, "%snull", before);
}

void emit_real(struct text_buffer *out, const char *before, double value)
{
    emit_number(out, before, value, 15);
}

void emit_milliseconds(struct text_buffer *out, const char *before, double seconds)
{
    emit_real(out, before, round(seconds * 1e6) / 1e3);
}

void emit_logprob(struct text_buffer *out, const char *before, float logprob)
{
    emit_number(out, before, logprob < LEAST_LOGPROB ? LEAST_LOGPROB : logprob, 9);
}

void emit_event(struct text_buffer *out, const struct text_buffer *json)
{
    emit(out, "data: ");
    emit_with_escapes(out, wire_text_of(json), is_beyond_ascii);
    emit(out, "\n\n");
    out->failed |= json->failed;
}

bool wire_text_is_utf8(struct wire_text text)
{
    int32_t code = 0;
    for (size_t at = 0; at < text.size && code >= 0;)
        at += next_character(&code, text.data + at, text.data + text.size);
    return code >= 0;
}
