#include "proto/dialect.h"

#include <math.h>
#include <stdlib.h>

struct wire_reply *wire_reply_new(const struct wire_style *style,
                                  const struct wire_heading *heading)
{
    struct wire_reply *reply =
        calloc(1, sizeof *reply + (size_t)heading->sequences * sizeof reply->choices[0]);
    if (!reply)
        return NULL;
    reply->style = *style;
    reply->heading = *heading;
    return reply;
}

void wire_reply_free(struct wire_reply *reply)
{
    for (int i = 0; reply && i < reply->heading.sequences; i++) {
        text_release(&reply->choices[i].text);
        for (int list = 0; list < CHOICE_LISTS; list++)
            text_release(&reply->choices[i].lists[list]);
    }
    free(reply);
}

void wire_reply_echo(struct wire_reply *reply, int sequence, struct wire_text prompt)
{
    emit_escaped(&reply->choices[sequence].text, prompt);
}

void wire_reply_add(struct text_buffer *out, struct wire_reply *reply,
                    const struct wire_event *event, const struct wire_report *report)
{
    struct choice *choice = &reply->choices[event->sequence];
    bool generated = !event->in_prompt && event->token.id >= 0;
    choice->generated += generated;
    reply->generated += generated;
    choice->finish = event->finish;
    emit_escaped(&choice->text, event->text);
    if (reply->style.dialect == WIRE_TGI)
        tgi_add(out, reply, event, report);
    else
        openai_add(out, reply, event, report);
}

size_t wire_reply_held(const struct wire_reply *reply)
{
    size_t size = 0;
    for (int i = 0; i < reply->heading.sequences; i++) {
        size += reply->choices[i].text.size;
        for (int list = 0; list < CHOICE_LISTS; list++)
            size += reply->choices[i].lists[list].size;
    }
    return size;
}

void wire_emit_report(struct text_buffer *out, const struct wire_report *report)
{
    text_printf(out, ",\"budget\":{\"chunk_size\":%d", report->chunk_size);
    emit_real(out, ",\"latency_budget_ms\":",
              report->latency_budget_ms > 0 ? report->latency_budget_ms : NAN);
    if (report->first_token_budget_ms > 0)
        emit_real(out, ",\"first_token_budget_ms\":", report->first_token_budget_ms);
    emit_milliseconds(out, ",\"predicted_ms\":", report->predicted);
    emit_milliseconds(out, ",\"elapsed_ms\":", report->elapsed);
    emit_milliseconds(out, ",\"queue_ms\":", report->queue);
    emit_milliseconds(out, ",\"first_token_ms\":", report->first_token);
    text_printf(out, ",\"cached_tokens\":%d,\"cache_bytes\":%zu,\"outcome\":\"%s\"}",
                report->cached_tokens, report->cache_bytes, report->outcome);
}

void emit_choice_text(struct text_buffer *out, const char *before, const struct choice *choice)
{
    emit(out, before);
    emit(out, "\"");
    emit_buffer(out, &choice->text);
    emit(out, "\"");
}

void emit_choice_list(struct text_buffer *out, const char *before, const struct choice *choice,
                      int list)
{
    emit(out, before);
    emit(out, "[");
    emit_buffer(out, &choice->lists[list]);
    emit(out, "]");
}
