#include "server/prepare.h"

#include "proto/answers.h"

#include <math.h>
#include <string.h>

_Static_assert((int)WIRE_MAX_PROMPTS <= ENGINE_MAX_PROMPTS, "the engine takes any list of prompts");
_Static_assert((int)WIRE_MAX_TOP_LOGPROBS <= MAX_TOP_LOGPROBS,
               "and gives any list of alternatives");

enum {
    ALWAYS_COUNTED_BYTES = 512 << 10, /* a prompt up to here is refused with its exact length */
    MAX_LOGPROBS = 1 << 20,           /* in one reply; each takes some 50 bytes */
    USEFUL_REPLY_TOKENS = 4096,       /* a limit that leaves fewer refuses, and does not cut */
};

static struct text contents_of(const struct text_buffer *buffer)
{
    struct wire_text text = wire_text_of(buffer);
    return (struct text){text.data, text.size};
}

struct wire_token prepare_wire_token(const struct engine *engine, struct scored_token token)
{
    if (token.id < 0)
        return (struct wire_token){.id = -1};
    struct text bytes = engine_token_bytes(engine, token.id);
    return (struct wire_token){token.id, token.logprob, engine_token_is_control(engine, token.id),
                               (struct wire_text){bytes.data, bytes.size}};
}

void prepare_parse(struct preparation *work)
{
    work->status =
        wire_request_parse(&work->request, work->form, wire_text_of(&work->body), &work->err);
    text_release(&work->body);
}

/* Spares the tokenizer megabytes that cannot fit, however they split. */
static int check_bytes(struct preparation *work, size_t size)
{
    int context = engine_info(work->engine)->context;
    size_t fewest = size / work->longest_token;
    if (size <= ALWAYS_COUNTED_BYTES || fewest <= (size_t)context || work->request.truncate ||
        work->form == WIRE_FORM_TOKENIZE)
        return 0;
    return error_set(&work->err, -EINVAL,
                     "the prompt has %zu bytes, so at least %zu tokens, and the context holds %d",
                     size, fewest, context);
}

static int tokenize_chat(struct tokens *out, struct preparation *work)
{
    const struct wire_request *request = &work->request;
    CLEANUP(free)
    struct chat_message *messages = calloc((size_t)request->message_count, sizeof *messages);
    if (!messages)
        return error_memory(&work->err);
    size_t size = 0;
    for (int i = 0; i < request->message_count; i++) {
        const struct wire_message *message = &request->messages[i];
        messages[i].role = text_of(message->role);
        messages[i].content = contents_of(&message->content);
        size += message->content.size;
    }
    TRY(check_bytes(work, size));
    int status =
        engine_tokenize_chat(out, work->engine, messages, request->message_count, &work->err);
    return status < 0 ? error_wrap(&work->err, status, "`messages`") : 0;
}

static int adopt_ids(struct tokens *out, struct preparation *work, struct wire_prompt *prompt)
{
    int vocabulary = engine_info(work->engine)->vocabulary;
    *out = (struct tokens){TAKE(prompt->ids), prompt->id_count};
    for (int i = 0; i < out->count; i++)
        if (out->ids[i] >= vocabulary)
            return error_set(&work->err, -EINVAL, "`%s`: token id %d is past the vocabulary of %d",
                             work->form == WIRE_FORM_DETOKENIZE ? "tokens" : "prompt", out->ids[i],
                             vocabulary);
    return 0;
}

static int tokenize(struct preparation *work, int index)
{
    const struct wire_request *request = &work->request;
    struct tokens *out = &work->prompts[index];
    if (request->messages)
        return tokenize_chat(out, work);
    struct wire_prompt *prompt = &request->prompts[index];
    if (prompt->ids)
        return adopt_ids(out, work, prompt);
    TRY(check_bytes(work, prompt->text.size));
    return engine_tokenize(out, work->engine, contents_of(&prompt->text),
                           request->add_special_tokens, &work->err);
}

static const char *prompt_field(const struct wire_request *request)
{
    static const char *const names[] = {
        [WIRE_TGI] = "inputs", [WIRE_COMPLETION] = "prompt", [WIRE_CHAT] = "messages"};
    return names[request->style.dialect];
}

/* The engine would refuse these too, but only once the rest of a list had been tokenized. */
static int fit_prompt(struct preparation *work, int index)
{
    struct wire_request *request = &work->request;
    struct tokens *prompt = &work->prompts[index];
    int context = engine_info(work->engine)->context;
    if (request->truncate && prompt->count > request->truncate) {
        memmove(prompt->ids, prompt->ids + prompt->count - request->truncate,
                (size_t)request->truncate * sizeof *prompt->ids);
        prompt->count = request->truncate;
        if (request->prompts) /* an echo must show what was used */
            text_release(&request->prompts[index].text);
    }
    if (prompt->count == 0)
        return error_set(&work->err, -EINVAL, "`%s` is empty", prompt_field(request));
    if (prompt->count > context)
        return error_set(&work->err, -EINVAL, "`%s` has %d tokens, and the context holds %d",
                         prompt_field(request), prompt->count, context);
    work->heading.prompt_tokens += prompt->count;
    return 0;
}

static int check_reply_size(struct preparation *work)
{
    const struct wire_request *request = &work->request;
    int context = engine_info(work->engine)->context, limit = request->max_new_tokens;
    if (limit > context)
        return error_set(&work->err, -EINVAL, "`%s` is %d, and the context holds %d tokens",
                         request->limit_name, limit, context);
    double tokens = request->style.score_prompt ? work->heading.prompt_tokens : 0;
    int each = 1 + request->style.top_logprobs, sequences = work->heading.sequences;
    if (request->style.score_reply && !request->style.stream) {
        /* With no limit, a reply ends where it would pass this one. */
        double fitting = ((double)MAX_LOGPROBS / each - tokens) / sequences;
        work->longest_reply = (int)MIN(MAX(fitting, USEFUL_REPLY_TOKENS), context);
        tokens += (double)sequences * (limit < 0 ? work->longest_reply : limit);
    }
    double logprobs = tokens * each;
    if (logprobs > MAX_LOGPROBS)
        return error_set(&work->err, -EINVAL,
                         "the reply could hold %.0f log-probabilities, and the limit is %d; ask "
                         "for fewer prompts, tokens or alternatives",
                         logprobs, MAX_LOGPROBS);
    return 0;
}

static int echo_prompt(struct preparation *work, int index)
{
    const struct tokens *prompt = &work->prompts[index];
    struct text_buffer *text = &work->request.prompts[index].text;
    if (text->size == 0)
        TRY(engine_detokenize(text, work->engine, prompt->ids, prompt->count, &work->err));
    wire_reply_echo(work->reply, index, wire_text_of(text));
    return 0;
}

/* Nothing predicts a prompt's first token, so the engine has no event for it. */
static void list_first_token(struct preparation *work, int index)
{
    struct scored_token first = {work->prompts[index].ids[0], NAN};
    struct wire_event event = {
        .sequence = index, .in_prompt = true, .token = prepare_wire_token(work->engine, first)};
    wire_reply_add(&work->answer, work->reply, &event, NULL);
}

static int start_reply(struct preparation *work)
{
    const struct wire_request *request = &work->request;
    work->heading.has_seed = request->sampling.seeded || request->sampling.temperature > 0;
    if (request->sampling.seeded)
        work->heading.seed = request->sampling.seed;
    work->reply = wire_reply_new(&request->style, &work->heading);
    if (!work->reply)
        return error_memory(&work->err);
    for (int i = 0; i < work->heading.sequences; i++) {
        if (request->style.echo)
            TRY(echo_prompt(work, i));
        if (request->style.score_prompt)
            list_first_token(work, i);
    }
    return 0;
}

static int convert(struct preparation *work)
{
    TRY(tokenize(work, 0));
    const struct tokens *tokens = work->prompts;
    if (work->form == WIRE_FORM_TOKENIZE) {
        wire_write_tokens(&work->answer, tokens->ids, tokens->count);
        return 0;
    }
    CLEANUP(text_release) struct text_buffer text = {0};
    TRY(engine_detokenize(&text, work->engine, tokens->ids, tokens->count, &work->err));
    wire_write_prompt(&work->answer, wire_text_of(&text));
    return 0;
}

static int prepare(struct preparation *work)
{
    int count = MAX(work->request.prompt_count, 1);
    work->prompts = calloc((size_t)count, sizeof *work->prompts);
    if (!work->prompts)
        return error_memory(&work->err);
    work->heading.sequences = count;
    if (work->form == WIRE_FORM_TOKENIZE || work->form == WIRE_FORM_DETOKENIZE)
        return convert(work);
    for (int i = 0; i < count; i++) {
        if (work->abandoned)
            return error_set(&work->err, -ECANCELED, "nobody is waiting");
        TRY(tokenize(work, i));
        TRY(fit_prompt(work, i));
    }
    TRY(check_reply_size(work));
    return work->form == WIRE_FORM_ESTIMATE ? 0 : start_reply(work);
}

void prepare_tokens(struct preparation *work)
{
    work->status = prepare(work);
}

struct engine_request prepare_engine_request(const struct preparation *work,
                                             struct text stops[WIRE_MAX_STOPS])
{
    const struct wire_request *request = &work->request;
    const struct wire_sampling *sampling = &request->sampling;
    for (int i = 0; i < request->stop_count; i++)
        stops[i] = contents_of(&request->stops[i]);
    return (struct engine_request){
        .prompts = work->prompts,
        .prompt_count = work->heading.sequences,
        .max_new_tokens = request->max_new_tokens,
        .longest_reply = work->longest_reply,
        .ignore_end_tokens = request->ignore_eos,
        .stops = stops,
        .stop_count = request->stop_count,
        .sampling = {.temperature = sampling->temperature,
                     .top_k = sampling->top_k,
                     .top_p = sampling->top_p,
                     .typical_p = sampling->typical_p,
                     .min_p = sampling->min_p,
                     .repetition_penalty = sampling->repetition_penalty,
                     .frequency_penalty = sampling->frequency_penalty,
                     .presence_penalty = sampling->presence_penalty,
                     .seed = work->heading.seed},
        .score_prompt = request->style.score_prompt,
        .score_reply = request->style.score_reply,
        .top_logprobs = request->style.top_logprobs,
    };
}

void prepare_release_inputs(struct preparation *work)
{
    for (int i = 0; work->prompts && i < work->heading.sequences; i++)
        free(work->prompts[i].ids);
    free(TAKE(work->prompts));
    text_release(&work->body);
    wire_request_release(&work->request);
}
