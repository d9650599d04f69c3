/* Replies in the shape of text-generation-inference. A generated token's `text` is what the reply
 * grew by, so the tokens of a stream join to exactly the plain reply. */
#include "proto/dialect.h"

#include "engine/base/macros.h"

#include <inttypes.h>

enum { PREFILL, TOKENS, TOP_TOKENS };

static void open_token(struct text_buffer *out, const struct wire_token *token,
                       struct wire_text text)
{
    text_printf(out, "{\"id\":%d,\"text\":", token->id);
    emit_string(out, text);
    emit_logprob(out, ",\"logprob\":", token->logprob);
}

static void emit_token(struct text_buffer *out, const struct wire_token *token,
                       struct wire_text text, bool special)
{
    open_token(out, token, text);
    emit(out, special ? ",\"special\":true}" : ",\"special\":false}");
}

static void emit_generated(struct text_buffer *out, const struct wire_event *event)
{
    /* Clients require a token, with an unsigned id, even of the event that a deadline makes. */
    static const struct wire_token filler = {.control = true};
    const struct wire_token *token = event->token.id >= 0 ? &event->token : &filler;
    /* Clients skip special tokens, so one that releases held text is not marked. */
    emit_token(out, token, event->text, token->control && event->text.size == 0);
}

static void emit_top(struct text_buffer *out, const struct wire_event *event)
{
    emit(out, "[");
    for (int i = 0; i < event->top_count; i++) {
        emit(out, i ? "," : "");
        emit_token(out, &event->top[i], event->top[i].bytes, event->top[i].control);
    }
    emit(out, "]");
}

static void open_details(struct text_buffer *out, const struct wire_reply *reply)
{
    static const char *const reasons[] = {[WIRE_END_TOKEN] = "eos_token",
                                          [WIRE_STOP_STRING] = "stop_sequence",
                                          [WIRE_LENGTH] = "length"};
    text_printf(out,
                ",\"details\":{\"finish_reason\":\"%s\",\"generated_tokens\":%d,"
                "\"input_length\":%d,\"seed\":",
                reasons[reply->choices->finish], reply->generated, reply->heading.prompt_tokens);
    if (reply->heading.has_seed)
        text_printf(out, "%" PRIu64, reply->heading.seed);
    else
        emit(out, "null");
}

static void stream_event(struct text_buffer *out, const struct wire_reply *reply,
                         const struct wire_event *event, const struct wire_report *report)
{
    CLEANUP(text_release) struct text_buffer json = {0};
    text_printf(&json, "{\"index\":%d,\"token\":", reply->generated + (event->token.id < 0));
    emit_generated(&json, event);
    if (reply->style.top_logprobs > 0) {
        emit(&json, ",\"top_tokens\":");
        emit_top(&json, event);
    }
    if (report) {
        emit_choice_text(&json, ",\"generated_text\":", reply->choices);
        open_details(&json, reply);
        emit(&json, "}");
        wire_emit_report(&json, report);
    } else {
        emit(&json, ",\"generated_text\":null,\"details\":null");
    }
    emit(&json, "}");
    emit_event(out, &json);
}

static void list_token(struct wire_reply *reply, const struct wire_event *event)
{
    struct text_buffer *lists = reply->choices->lists;
    if (event->in_prompt) {
        emit_separator(&lists[PREFILL]);
        open_token(&lists[PREFILL], &event->token, event->token.bytes);
        emit(&lists[PREFILL], "}");
        return;
    }
    emit_separator(&lists[TOKENS]);
    emit_generated(&lists[TOKENS], event);
    if (reply->style.top_logprobs > 0) {
        emit_separator(&lists[TOP_TOKENS]);
        emit_top(&lists[TOP_TOKENS], event);
    }
}

static void emit_whole(struct text_buffer *out, const struct wire_reply *reply,
                       const struct wire_report *report)
{
    const struct choice *choice = reply->choices;
    emit(out, reply->style.in_array ? "[{" : "{");
    emit_choice_text(out, "\"generated_text\":", choice);
    if (reply->style.score_reply) {
        open_details(out, reply);
        emit_choice_list(out, ",\"prefill\":", choice, PREFILL);
        emit_choice_list(out, ",\"tokens\":", choice, TOKENS);
        if (reply->style.top_logprobs > 0)
            emit_choice_list(out, ",\"top_tokens\":", choice, TOP_TOKENS);
        emit(out, "}");
    }
    wire_emit_report(out, report);
    emit(out, reply->style.in_array ? "}]\n" : "}\n");
}

void tgi_add(struct text_buffer *out, struct wire_reply *reply, const struct wire_event *event,
             const struct wire_report *report)
{
    if (reply->style.stream) {
        stream_event(out, reply, event, report);
        return;
    }
    if (reply->style.score_reply && event->token.id >= 0)
        list_token(reply, event);
    if (report)
        emit_whole(out, reply, report);
}
