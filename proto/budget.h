/* The four budget fields, wherever a client puts them. A budget is never dropped silently: a field
 * is honoured, or refused by name (-EINVAL) if it is misspelt or out of place. Given twice, the
 * tighter bound holds, so that both are kept. */
#pragma once

#include "proto/wire.h"

struct json_t;

/* Zero is none. */
struct wire_budget {
    double latency_ms, first_token_ms;
    double chunk_size, max_chunk_size; /* whole numbers that fit an int */
};

/* Takes one header or query parameter, and ignores it if it has nothing to do with budgets. */
int wire_budget_from_text(struct wire_budget *budget, const char *name, const char *value,
                          struct error *err);

int wire_budget_from_body(struct wire_budget *budget, struct json_t *body, struct error *err);

/* A glance at both ends of a body that will take long to parse, where its budget nearly always is.
 * It is a guess, to set a timer by until the parse is done. */
void wire_budget_peek(struct wire_budget *budget, struct wire_text body);

/* X-Request-Start as proxies write it: Unix time in seconds, or in their thousandths, millionths or
 * billionths, with or without "t=". Gives seconds. */
int wire_request_start(double *unix_time, const char *value, struct error *err);
