/* Any bytes as a request to every route. Whatever comes of them, a refusal or a reply that quotes
 * them token by token, must be valid JSON. */
#include "proto/answers.h"
#include "proto/document.h"

#include <math.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds)
{
    if (!holds)
        abort();
}

static void require_json(const char *text, size_t size)
{
    /* jansson can hold neither a 64-bit seed nor a key with a NUL, and both are valid. */
    json_error_t cause;
    CLEANUP(json_decref)
    json_t *value = json_loadb(text, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &cause);
    require(value || json_error_code(&cause) == json_error_null_byte_in_key);
}

static void require_events(const struct text_buffer *stream)
{
    for (size_t i = 0; i < stream->size; i++)
        require((unsigned char)stream->data[i] < 0x80);
    for (const char *at = stream->data; *at && strcmp(at, "data: [DONE]\n\n") != 0;) {
        size_t size = strcspn(at, "\r\n");
        require(strncmp(at, "data: ", 6) == 0 && strncmp(at + size, "\n\n", 2) == 0);
        require_json(at + 6, size - 6);
        at += size + 2;
    }
}

static void check_reply(const struct wire_request *request, struct wire_text bytes)
{
    enum { TOKENS = 6 };
    static const float logprobs[TOKENS] = {0, -1e-30F, -2.5F, -INFINITY, -1e30F, -7};
    struct wire_heading heading = {"id", "a \"model\"", 0, 1, 1, true, request->sampling.seed};
    struct wire_report report = {
        .latency_budget_ms = request->budget.latency_ms, .first_token = NAN, .outcome = "complete"};
    CLEANUP(text_release) struct text_buffer out = {0};
    struct wire_reply *reply = wire_reply_new(&request->style, &heading);
    if (request->style.echo)
        wire_reply_echo(reply, 0, bytes);
    for (int i = request->style.score_prompt ? 0 : 1; i < TOKENS; i++) {
        struct wire_text piece = {bytes.data + i * (bytes.size / TOKENS), bytes.size / TOKENS};
        struct wire_token top[] = {{i, logprobs[i], false, piece}, {9, -1, true, {"", 0}}};
        struct wire_event event = {.in_prompt = i == 0,
                                   .token = top[0],
                                   .top = top,
                                   .top_count = MIN(request->style.top_logprobs, 2),
                                   .text = piece,
                                   .finish = i == TOKENS - 1 ? WIRE_LENGTH : WIRE_UNFINISHED};
        wire_reply_add(&out, reply, &event, event.finish ? &report : NULL);
    }
    wire_reply_free(reply);
    require(out.data && !out.failed);
    if (request->style.stream)
        require_events(&out);
    else
        require_json(out.data, out.size);
}

static void check_refusal(const struct error *err, bool openai)
{
    CLEANUP(text_release) struct text_buffer out = {0};
    require(err->message[0] != '\0');
    wire_write_error(&out, openai, &(struct wire_error){.status = 422, .message = err->message});
    require_json(out.data, out.size);
}

static void check_header(struct wire_text bytes)
{
    CLEANUP(free) char *name = strndup(bytes.data, bytes.size);
    char *value = strchr(name, ':');
    if (value)
        *value++ = '\0';
    struct wire_budget budget = {0};
    struct error err;
    double start;
    if (wire_budget_from_text(&budget, name, value, &err) < 0)
        check_refusal(&err, false);
    wire_budget_peek(&budget, bytes);
    require(budget.latency_ms >= 0 && isfinite(budget.latency_ms));
    require(wire_request_start(&start, name, &err) < 0 || isfinite(start));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire_text bytes = {(const char *)data, size};
    check_header(bytes);
    for (enum wire_form form = 0; form <= WIRE_FORM_DETOKENIZE; form++) {
        struct wire_request request = {0};
        struct error err = {""};
        if (wire_request_parse(&request, form, bytes, &err) < 0) {
            check_refusal(&err, form == WIRE_FORM_CHAT);
        } else {
            require((request.prompt_count > 0) != (request.message_count > 0));
            check_reply(&request, bytes);
        }
        wire_request_release(&request);
    }
    return 0;
}
