/* Bytes first become valid UTF-8, which then runs through one Knuth-Morris-Pratt matcher for each
 * stop string. Held text is always a prefix of a stop string, so it needs no buffer of its own. */
#include "engine/text/reply_text.h"

#include "engine/base/macros.h"
#include "engine/text/utf8.h"

#include <string.h>

struct stop {
    char *bytes;
    size_t *fallback; /* [n]: the longest proper suffix of the first n bytes that is a prefix too */
    size_t size, matched;
};

struct reply_text {
    struct text_buffer raw;   /* an unfinished character, then the bytes being pushed */
    struct text_buffer fresh; /* those as valid text */
    struct text held;
    bool stopped, borrows_stops;
    int count;
    struct stop stops[];
};

static size_t stop_advance(const struct stop *stop, size_t matched, char byte)
{
    while (matched && stop->bytes[matched] != byte)
        matched = stop->fallback[matched];
    return matched + (stop->bytes[matched] == byte);
}

static bool stop_init(struct stop *stop, struct text text)
{
    stop->size = text.size;
    stop->bytes = malloc(text.size);
    stop->fallback = calloc(text.size + 1, sizeof *stop->fallback);
    if (!stop->bytes || !stop->fallback)
        return false;
    memcpy(stop->bytes, text.data, text.size);
    for (size_t n = 1; n < text.size; n++)
        stop->fallback[n + 1] = stop_advance(stop, stop->fallback[n], text.data[n]);
    return true;
}

/* Returns how many bytes from the end of the text the first match starts, or 0 if there is none. */
static size_t stop_feed(struct stop *stop, struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        stop->matched = stop_advance(stop, stop->matched, text.data[i]);
        if (stop->matched == stop->size)
            return stop->size + text.size - i - 1;
    }
    return 0;
}

struct reply_text *reply_text_new(const struct text *stops, int count)
{
    struct reply_text *reply = calloc(1, sizeof *reply + (size_t)count * sizeof reply->stops[0]);
    for (int i = 0; reply && i < count; i++) {
        /* Invalid UTF-8 could only match by cutting a character in two. */
        if (!stops[i].size || utf8_valid_size(stops[i]) < stops[i].size)
            continue;
        if (!stop_init(&reply->stops[reply->count++], stops[i])) {
            reply_text_free(reply);
            return NULL;
        }
    }
    return reply;
}

struct reply_text *reply_text_like(const struct reply_text *first)
{
    size_t size = sizeof *first + (size_t)first->count * sizeof first->stops[0];
    struct reply_text *reply = malloc(size);
    if (reply) {
        memcpy(reply, first, size);
        reply->borrows_stops = true;
    }
    return reply;
}

void reply_text_free(struct reply_text *reply)
{
    if (!reply)
        return;
    for (int i = 0; !reply->borrows_stops && i < reply->count; i++) {
        free(reply->stops[i].bytes);
        free(reply->stops[i].fallback);
    }
    text_release(&reply->raw);
    text_release(&reply->fresh);
    free(reply);
}

static bool decode(struct reply_text *reply, struct text bytes)
{
    struct text_buffer *raw = &reply->raw;
    text_append(raw, bytes.data, bytes.size);
    if (raw->failed)
        return false;
    reply->fresh.size = 0;
    size_t unfinished = utf8_append_lossy(&reply->fresh, (struct text){raw->data, raw->size});
    memmove(raw->data, raw->data + raw->size - unfinished, unfinished);
    raw->size = unfinished;
    return !reply->fresh.failed;
}

bool reply_text_push(struct reply_text *reply, struct text bytes, struct text_buffer *out)
{
    if (reply->stopped)
        return true;
    if (!decode(reply, bytes)) {
        out->failed = true;
        return false;
    }
    struct text fresh = {reply->fresh.data, reply->fresh.size};
    struct text hold = {0};
    size_t dropped = 0;
    for (int i = 0; i < reply->count; i++) {
        struct stop *stop = &reply->stops[i];
        size_t from_end = stop_feed(stop, fresh);
        dropped = MAX(dropped, from_end);
        if (stop->matched > hold.size)
            hold = (struct text){stop->bytes, stop->matched};
    }
    reply->stopped = dropped > 0;
    size_t sent = reply->held.size + fresh.size - (reply->stopped ? dropped : hold.size);
    size_t from_held = MIN(sent, reply->held.size);
    text_append(out, reply->held.data, from_held);
    text_append(out, fresh.data, sent - from_held);
    reply->held = reply->stopped ? (struct text){0} : hold;
    return reply->stopped;
}

void reply_text_flush(struct reply_text *reply, struct text_buffer *out)
{
    text_append(out, reply->held.data, reply->held.size);
    reply->held = (struct text){0};
    reply->raw.size = 0;
    for (int i = 0; i < reply->count; i++)
        reply->stops[i].matched = 0;
}
