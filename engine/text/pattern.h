/* tokenizer.json's patterns are written for Oniguruma, and run here on PCRE2. */
#pragma once

#include "engine/base/error.h"
#include "engine/text/tokens.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdbool.h>

struct pattern {
    pcre2_code *code;
    bool jitted; /* false where the process may not have executable memory */
};

/* -ENOTSUP, naming it, for syntax that the two libraries read differently. */
int pattern_compile(struct pattern *pattern, struct text source, bool literal, struct error *err);

/* Finds the first match from `start` on in valid UTF-8. Returns 1 if there is one, or else 0. */
int pattern_find(pcre2_match_data *match, const struct pattern *pattern, struct text text,
                 size_t start, struct error *err);
