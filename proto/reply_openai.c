/* Replies in the shape of OpenAI's completions and chat completions. A stream's chunk is a plain
 * reply of what one choice has gathered since the last. */
#include "proto/dialect.h"

#include "engine/base/macros.h"

#include <inttypes.h>
#include <math.h>

enum { TOKENS, LOGPROBS, TOP_LOGPROBS, OFFSETS };

/* Part of a character is spelt as OpenAI spells it, which also keeps an object's keys distinct. */
static void emit_spelling(struct text_buffer *out, struct wire_text bytes)
{
    if (wire_text_is_utf8(bytes)) {
        emit_string(out, bytes);
        return;
    }
    emit(out, "\"bytes:");
    for (size_t i = 0; i < bytes.size; i++)
        text_printf(out, "\\\\x%02x", (unsigned char)bytes.data[i]);
    emit(out, "\"");
}

/* The likeliest tokens, and always the chosen one. */
static void emit_alternatives(struct text_buffer *out, const struct wire_event *event)
{
    emit(out, "{");
    bool listed = false;
    for (int i = 0; i < event->top_count; i++) {
        emit(out, i ? "," : "");
        emit_spelling(out, event->top[i].bytes);
        emit_logprob(out, ":", event->top[i].logprob);
        listed |= event->top[i].id == event->token.id;
    }
    if (!listed) {
        emit(out, event->top_count ? "," : "");
        emit_spelling(out, event->token.bytes);
        emit_logprob(out, ":", event->token.logprob);
    }
    emit(out, "}");
}

static void list_completion_token(struct choice *choice, const struct wire_event *event)
{
    const struct wire_token *token = &event->token;
    for (int list = 0; list < CHOICE_LISTS; list++)
        emit_separator(&choice->lists[list]);
    emit_spelling(&choice->lists[TOKENS], token->bytes);
    emit_logprob(&choice->lists[LOGPROBS], "", token->logprob);
    if (isnan(token->logprob))
        emit(&choice->lists[TOP_LOGPROBS], "null");
    else
        emit_alternatives(&choice->lists[TOP_LOGPROBS], event);
    text_printf(&choice->lists[OFFSETS], "%zu", choice->characters);
    for (size_t i = 0; i < token->bytes.size; i++)
        choice->characters += (token->bytes.data[i] & 0xc0) != 0x80;
}

static void open_chat_token(struct text_buffer *out, const struct wire_token *token)
{
    emit(out, "{\"token\":");
    emit_spelling(out, token->bytes);
    emit_logprob(out, ",\"logprob\":", token->logprob);
    emit(out, ",\"bytes\":[");
    for (size_t i = 0; i < token->bytes.size; i++)
        text_printf(out, i ? ",%d" : "%d", (unsigned char)token->bytes.data[i]);
    emit(out, "]");
}

static void list_chat_token(struct choice *choice, const struct wire_event *event)
{
    struct text_buffer *out = &choice->lists[TOKENS];
    emit_separator(out);
    open_chat_token(out, &event->token);
    emit(out, ",\"top_logprobs\":[");
    for (int i = 0; i < event->top_count; i++) {
        emit(out, i ? "," : "");
        open_chat_token(out, &event->top[i]);
        emit(out, "}");
    }
    emit(out, "]}");
}

static void emit_logprobs(struct text_buffer *out, const struct wire_style *style,
                          const struct choice *choice)
{
    emit(out, ",\"logprobs\":");
    if (!style->score_reply) {
        emit(out, "null");
    } else if (style->dialect == WIRE_CHAT) {
        emit_choice_list(out, "{\"content\":", choice, TOKENS);
        emit(out, ",\"refusal\":null}");
    } else {
        emit_choice_list(out, "{\"tokens\":", choice, TOKENS);
        emit_choice_list(out, ",\"token_logprobs\":", choice, LOGPROBS);
        emit_choice_list(out, ",\"top_logprobs\":", choice, TOP_LOGPROBS);
        emit_choice_list(out, ",\"text_offset\":", choice, OFFSETS);
        emit(out, "}");
    }
}

static void emit_choice(struct text_buffer *out, const struct wire_reply *reply, int index)
{
    static const char *const reasons[] = {[WIRE_UNFINISHED] = "null",
                                          [WIRE_END_TOKEN] = "\"stop\"",
                                          [WIRE_STOP_STRING] = "\"stop\"",
                                          [WIRE_LENGTH] = "\"length\""};
    const struct choice *choice = &reply->choices[index];
    text_printf(out, "{\"index\":%d", index);
    if (reply->style.dialect == WIRE_CHAT) {
        emit(out, reply->style.stream ? ",\"delta\":{" : ",\"message\":{");
        emit(out, choice->begun ? "" : "\"role\":\"assistant\",");
        emit_choice_text(out, "\"content\":", choice);
        emit(out, "}");
    } else {
        emit_choice_text(out, ",\"text\":", choice);
    }
    emit_logprobs(out, &reply->style, choice);
    text_printf(out, ",\"finish_reason\":%s}", reasons[choice->finish]);
}

static void emit_usage(struct text_buffer *out, const struct wire_reply *reply,
                       const struct wire_report *report)
{
    int prompt = reply->heading.prompt_tokens;
    text_printf(out,
                ",\"usage\":{\"prompt_tokens\":%d,\"completion_tokens\":%d,\"total_tokens\":%d,"
                "\"prompt_tokens_details\":{\"cached_tokens\":%d}}",
                prompt, reply->generated, prompt + reply->generated, report->cached_tokens);
}

/* One object, with the choices from `first` up to `end`. */
static void emit_object(struct text_buffer *out, const struct wire_reply *reply, int first, int end,
                        const struct wire_report *report)
{
    bool chat = reply->style.dialect == WIRE_CHAT, stream = reply->style.stream;
    const char *chat_kind = stream ? "chat.completion.chunk" : "chat.completion";
    text_printf(out, "{\"id\":\"%s-%s\",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":",
                chat ? "chatcmpl" : "cmpl", reply->heading.id, chat ? chat_kind : "text_completion",
                reply->heading.created);
    emit_name(out, reply->heading.model);
    emit(out, ",\"choices\":[");
    for (int index = first; index < end; index++) {
        emit(out, index > first ? "," : "");
        emit_choice(out, reply, index);
    }
    emit(out, "]");
    if (report && (!stream || first == end))
        emit_usage(out, reply, report);
    if (report)
        wire_emit_report(out, report);
    emit(out, "}");
}

static void stream_chunk(struct text_buffer *out, struct wire_reply *reply, int first, int end,
                         const struct wire_report *report)
{
    CLEANUP(text_release) struct text_buffer json = {0};
    emit_object(&json, reply, first, end, report);
    emit_event(out, &json);
    for (struct choice *choice = reply->choices + first; choice < reply->choices + end; choice++) {
        choice->begun = true;
        choice->text.size = 0;
        for (int list = 0; list < CHOICE_LISTS; list++)
            choice->lists[list].size = 0;
    }
}

static void stream_event(struct text_buffer *out, struct wire_reply *reply,
                         const struct wire_event *event, const struct wire_report *report)
{
    int index = event->sequence;
    struct choice *choice = &reply->choices[index];
    /* OpenAI ends a chat with a chunk of no text, and some clients read none from that chunk. */
    if (reply->style.dialect == WIRE_CHAT && event->finish && choice->text.size > 0) {
        choice->finish = WIRE_UNFINISHED;
        stream_chunk(out, reply, index, index + 1, NULL);
        choice->finish = event->finish;
    }
    stream_chunk(out, reply, index, index + 1, report);
    if (report && reply->style.stream_usage)
        stream_chunk(out, reply, 0, 0, report);
    if (report)
        emit(out, "data: [DONE]\n\n");
}

void openai_add(struct text_buffer *out, struct wire_reply *reply, const struct wire_event *event,
                const struct wire_report *report)
{
    if (reply->style.score_reply && event->token.id >= 0)
        (reply->style.dialect == WIRE_CHAT ? list_chat_token : list_completion_token)(
            &reply->choices[event->sequence], event);
    if (reply->style.stream && (!event->in_prompt || event->finish)) {
        stream_event(out, reply, event, report);
    } else if (report) {
        emit_object(out, reply, 0, reply->heading.sequences, report);
        emit(out, "\n");
    }
}
