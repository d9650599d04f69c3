/* jansson 2.14 ignores a failure to grow its lexer's buffer: it loses a byte of the text, aborts or
 * reads past the buffer. So the first allocation to fail gets a spare block, which is large enough
 * for that buffer, and the unread input is spoilt, which ends the parse before it can need another.
 */
#include "engine/base/json_parser.h"

#include "engine/base/macros.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

static _Thread_local struct parse {
    const char *next, *end;
    char *window; /* jansson's copy of the bytes that it is reading */
    size_t window_size;
    void *spare;
    size_t spare_size;
    bool starved;
} parse;

static void *allocate(size_t size)
{
    void *block = malloc(size);
    if (block || !parse.spare)
        return block;
    parse.starved = true;
    parse.next = parse.end;
    if (parse.window)
        memset(parse.window, 0xff, parse.window_size);
    return size <= parse.spare_size ? TAKE(parse.spare) : NULL;
}

__attribute__((constructor)) static void install_allocator(void)
{
    json_set_alloc_funcs(allocate, free);
}

static size_t fill_window(void *window, size_t room, void *unused)
{
    (void)unused;
    parse.window = window;
    parse.window_size = MIN(room, (size_t)(parse.end - parse.next));
    memcpy(window, parse.next, parse.window_size);
    parse.next += parse.window_size;
    return parse.window_size;
}

int json_parse(json_t **root, json_error_t *fault, const char *bytes, size_t size, size_t flags)
{
    size_t spare_size = 2 * size + 64; /* the buffer doubles until it holds the longest token */
    parse = (struct parse){bytes, bytes + size, .spare = malloc(spare_size), spare_size};
    if (!parse.spare)
        return -ENOMEM;
    json_t *parsed = json_load_callback(fill_window, NULL, flags, fault);
    free(TAKE(parse.spare));
    if (parse.starved) {
        json_decref(parsed);
        return -ENOMEM;
    }
    *root = parsed;
    return parsed ? 0 : -EINVAL;
}
