/* What reply.c shares with the writer of each dialect. */
#pragma once

#include "proto/emit.h"
#include "proto/reply.h"

enum { CHOICE_LISTS = 4 };

/* What one sequence has gathered and not yet given out, already as JSON. */
struct choice {
    struct text_buffer text;                /* without its quotes */
    struct text_buffer lists[CHOICE_LISTS]; /* without their brackets; a dialect names them */
    int generated;
    size_t characters; /* in the tokens listed so far */
    bool begun;        /* a stream has sent something of it */
    enum wire_finish finish;
};

struct wire_reply {
    struct wire_style style;
    struct wire_heading heading;
    int generated;
    struct choice choices[];
};

/* Each is called once the event's text and counts are in its choice. */
void tgi_add(struct text_buffer *out, struct wire_reply *reply, const struct wire_event *event,
             const struct wire_report *report);
void openai_add(struct text_buffer *out, struct wire_reply *reply, const struct wire_event *event,
                const struct wire_report *report);

/* Both write `before` first. */
void emit_choice_text(struct text_buffer *out, const char *before, const struct choice *choice);
void emit_choice_list(struct text_buffer *out, const char *before, const struct choice *choice,
                      int list);
