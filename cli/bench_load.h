/* The load test of `catd bench --load`, for any server with OpenAI's /v1/completions. */
#pragma once

#include "cli/bench_workload.h"
#include "cli/options.h"
#include "engine/base/text_buffer.h"

#include <jansson.h>

struct load_settings {
    const char *url, *idle_path;
    const char *model; /* for the body, or NULL */
    struct workload workload;
    struct option_texts fields, headers;
    bool stream;
    double patience_ms;
};

extern const struct load_settings load_defaults;
extern const struct option_spec load_option_specs[];

/* Gives what load_score() gives. `text` is from bench_text_read(). */
int load_test(json_t **score, const struct load_settings *settings, const struct text_buffer *text,
              struct error *err);
