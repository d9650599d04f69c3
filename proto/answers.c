#include "proto/answers.h"

#include "engine/base/macros.h"
#include "proto/emit.h"

#include <inttypes.h>
#include <math.h>

/* Each dialect's name for a status. TGI's clients choose an exception by theirs. */
static const char *error_type(unsigned status, bool openai)
{
    static const struct {
        unsigned status;
        const char *tgi, *openai;
    } types[] = {
        {401, "unauthorized", "authentication_error"}, {403, "forbidden", "permission_error"},
        {404, "not_found", "not_found_error"},         {429, "overloaded", "rate_limit_error"},
        {500, "generation", "server_error"},           {503, "overloaded", "server_error"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].status == status)
            return openai ? types[i].openai : types[i].tgi;
    return openai ? "invalid_request_error" : "validation";
}

static void emit_advice(struct text_buffer *out, const struct wire_error *error)
{
    if (error->min_budget_ms > 0)
        emit_real(out, ",\"min_budget_ms\":", error->min_budget_ms);
    if (error->retry_after > 0)
        emit_milliseconds(out, ",\"retry_after_ms\":", error->retry_after);
}

static void open_error(struct text_buffer *out, bool openai, const struct wire_error *error)
{
    emit(out, openai ? "{\"error\":{\"message\":" : "{\"error\":");
    emit_name(out, error->message);
    if (openai) {
        text_printf(out, ",\"type\":\"%s\",\"param\":null,\"code\":null",
                    error_type(error->status, true));
        emit_advice(out, error); /* OpenAI's client shows only this inner object */
        emit(out, "}");
    }
    text_printf(out, ",\"error_type\":\"%s\"", error_type(error->status, false));
    emit_advice(out, error);
}

void wire_write_error(struct text_buffer *out, bool openai, const struct wire_error *error)
{
    open_error(out, openai, error);
    emit(out, "}\n");
}

void wire_write_error_event(struct text_buffer *out, bool openai, const struct wire_error *error,
                            const struct wire_report *report)
{
    CLEANUP(text_release) struct text_buffer json = {0};
    open_error(&json, openai, error);
    wire_emit_report(&json, report);
    emit(&json, "}");
    emit_event(out, &json);
}

static double or_null(double value)
{
    return value > 0 ? value : NAN;
}

static void emit_forecast(struct text_buffer *out, const struct wire_forecast *forecast)
{
    text_printf(out, "{\"chunk_size\":%d", forecast->chunk_size);
    emit_milliseconds(out, ",\"first_token_ms\":", forecast->first_token);
    emit_milliseconds(out, ",\"predicted_ms\":", forecast->total);
    text_printf(out, ",\"new_tokens\":%d,\"cached_tokens\":%d,\"cache_bytes\":%zu,\"quality\":",
                forecast->new_tokens, forecast->cached_tokens, forecast->cache_bytes);
    if (forecast->has_quality) {
        emit_real(out, "{\"perplexity\":", forecast->perplexity);
        emit_real(out, ",\"recall\":", forecast->recall);
    }
    emit(out, forecast->has_quality ? "}}" : "null}");
}

void wire_write_estimate(struct text_buffer *out, const struct wire_estimate *estimate)
{
    text_printf(out, "{\"verdict\":\"%s\"", estimate->verdict);
    emit_real(out, ",\"chunk_size\":", or_null(estimate->chunk_size));
    emit_real(out, ",\"latency_budget_ms\":", or_null(estimate->latency_budget_ms));
    emit_real(out, ",\"min_budget_ms\":", or_null(estimate->min_budget_ms));
    emit_milliseconds(out, ",\"retry_after_ms\":", or_null(estimate->retry_after));
    text_printf(out, ",\"prompt_tokens\":%d,\"estimates\":[", estimate->prompt_tokens);
    for (int i = 0; i < estimate->forecast_count; i++) {
        emit(out, i ? "," : "");
        emit_forecast(out, &estimate->forecasts[i]);
    }
    emit(out, "]}\n");
}

static void emit_integers(struct text_buffer *out, const int32_t *values, int count)
{
    emit(out, "[");
    for (int i = 0; i < count; i++)
        text_printf(out, i ? ",%d" : "%d", values[i]);
    emit(out, "]");
}

void wire_write_info(struct text_buffer *out, const struct wire_info *info)
{
    const char *const names[][2] = {
        {"model_id", info->model},  {"model_sha", info->hash}, {"model_family", info->family},
        {"weights", info->weights}, {"kv", info->kv},          {"kernels", info->kernels},
        {"version", info->version},
    };
    emit(out, "{\"router\":\"catd\",\"model_pipeline_tag\":\"text-generation\"");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        text_printf(out, ",\"%s\":", names[i][0]);
        emit_name(out, names[i][1] ? names[i][1] : "");
    }
    text_printf(out,
                ",\"threads\":%d,\"vocab_size\":%d,\"cache_bytes\":%zu,\"chat\":%s,"
                "\"max_total_tokens\":%d,\"max_input_tokens\":%d,\"max_concurrent_requests\":%d,"
                "\"max_best_of\":1,\"max_stop_sequences\":%d,\"max_top_n_tokens\":%d,"
                "\"max_client_batch_size\":%d,\"chunk_sizes\":",
                info->threads, info->vocabulary, info->cache_bytes, info->chat ? "true" : "false",
                info->context, info->context - 1, info->max_sequences, WIRE_MAX_STOPS,
                WIRE_MAX_TOP_LOGPROBS, WIRE_MAX_PROMPTS);
    emit_integers(out, info->chunk_sizes, info->chunk_size_count);
    emit(out, "}\n");
}

void wire_write_models(struct text_buffer *out, const struct wire_info *info)
{
    emit(out, "{\"object\":\"list\",\"data\":[{\"id\":");
    emit_name(out, info->model);
    text_printf(out,
                ",\"object\":\"model\",\"created\":%" PRId64
                ",\"owned_by\":\"catd\",\"max_model_len\":%d}]}\n",
                info->started, info->context);
}

void wire_write_tokens(struct text_buffer *out, const int32_t *ids, int count)
{
    emit(out, "{\"tokens\":");
    emit_integers(out, ids, count);
    emit(out, "}\n");
}

void wire_write_prompt(struct text_buffer *out, struct wire_text prompt)
{
    emit(out, "{\"prompt\":");
    emit_string(out, prompt);
    emit(out, "}\n");
}
