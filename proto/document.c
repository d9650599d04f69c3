/* jansson builds the tree, after one pass of ours over the bytes. The pass refuses what would cost
 * too much to build (a megabyte of "{}" takes 79 MB), and respells the integers past int64, for
 * which jansson would fail the whole document. It leaves every other judgement to jansson. */
#include "proto/document.h"

#include "engine/base/json_parser.h"

#include <ctype.h>
#include <string.h>

struct scan {
    const char *end;
    int depth, values, strings, containers;
    struct wire_text last_string;
    struct text_buffer respelt; /* the body up to `copied`; empty while nothing needed it */
    const char *copied;
};

static bool starts_with(struct wire_text text, const char *prefix)
{
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static const char *skip_string(struct scan *scan, const char *start)
{
    const char *at = start + 1;
    while (at < scan->end && *at != '"')
        at += *at == '\\' && at + 1 < scan->end ? 2 : 1;
    at += at < scan->end;
    scan->strings++;
    scan->last_string = (struct wire_text){start, (size_t)(at - start)};
    return at;
}

static bool is_wide_integer(const char *start, const char *end)
{
    static const char largest[] = "9223372036854775807";
    start += *start == '-';
    for (const char *at = start; at < end; at++)
        if (!isdigit((unsigned char)*at))
            return false;
    size_t digits = (size_t)(end - start), most = strlen(largest);
    return digits > most || (digits == most && memcmp(start, largest, most) > 0);
}

static const char *skip_number(struct scan *scan, const char *start)
{
    const char *at = start + 1;
    while (at < scan->end && *at && strchr("0123456789+-.eE", *at))
        at++;
    if (!is_wide_integer(start, at))
        return at;
    bool seed = starts_with(scan->last_string, "\"seed\"");
    text_append(&scan->respelt, scan->copied, (size_t)(start - scan->copied));
    text_printf(&scan->respelt, seed ? "\"%.*s\"" : "%.*s.0", (int)(at - start), start);
    scan->copied = at;
    return at;
}

static int check_limits(const struct scan *scan, struct error *err)
{
    if (scan->depth > WIRE_MAX_DEPTH)
        return error_set(err, -E2BIG, "the body nests deeper than %d levels", WIRE_MAX_DEPTH);
    if (scan->values > WIRE_MAX_VALUES)
        return error_set(err, -E2BIG, "the body has more than %d values", WIRE_MAX_VALUES);
    if (scan->strings > WIRE_MAX_STRINGS)
        return error_set(err, -E2BIG, "the body has more than %d strings", WIRE_MAX_STRINGS);
    if (scan->containers > WIRE_MAX_CONTAINERS)
        return error_set(err, -E2BIG, "the body has more than %d arrays and objects",
                         WIRE_MAX_CONTAINERS);
    return 0;
}

static int scan_body(struct scan *scan, const char *at, struct error *err)
{
    while (at < scan->end) {
        if (*at == '"') {
            at = skip_string(scan, at);
        } else if (*at == '-' || isdigit((unsigned char)*at)) {
            at = skip_number(scan, at);
        } else {
            bool opens = *at == '{' || *at == '[';
            scan->depth += opens - (*at == '}' || *at == ']');
            scan->containers += opens;
            scan->values += *at == ',';
            if (*at == ',')
                scan->last_string.size = 0;
            TRY(check_limits(scan, err));
            at++;
        }
    }
    if (scan->respelt.size)
        text_append(&scan->respelt, scan->copied, (size_t)(scan->end - scan->copied));
    return scan->respelt.failed ? error_memory(err) : 0;
}

static int load(json_t **document, struct wire_text body, struct error *err)
{
    json_error_t cause;
    /* With duplicates allowed, a second `parameters` would drop the first one's budget. */
    size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    CLEANUP(json_decref) json_t *root = NULL;
    int status = json_parse(&root, &cause, body.data, body.size, flags);
    if (status == -ENOMEM)
        return error_memory(err);
    if (status < 0)
        return error_set(err, -EBADMSG, "the body is not JSON: %s (line %d, column %d)", cause.text,
                         cause.line, cause.column);
    if (!json_is_object(root))
        return error_set(err, -EBADMSG, "the body must be a JSON object");
    *document = TAKE(root);
    return 0;
}

int document_parse(json_t **document, struct wire_text body, struct error *err)
{
    if (body.size > WIRE_MAX_BODY)
        return error_set(err, -E2BIG, "the body is larger than %d bytes", WIRE_MAX_BODY);
    if (starts_with(body, "\xff\xfe") || starts_with(body, "\xfe\xff"))
        return error_set(err, -EBADMSG, "the body is UTF-16; send it as UTF-8");
    if (starts_with(body, "\xef\xbb\xbf"))
        body = (struct wire_text){body.data + 3, body.size - 3};
    if (body.size == 0)
        return error_set(err, -EBADMSG, "the body is empty; it must be a JSON object");

    struct scan scan = {.end = body.data + body.size, .copied = body.data};
    int status = scan_body(&scan, body.data, err);
    if (status == 0)
        status = load(document, scan.respelt.size ? wire_text_of(&scan.respelt) : body, err);
    text_release(&scan.respelt);
    return status;
}
