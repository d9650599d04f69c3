/* The texts of a request: prompts, chat messages and stop strings. Each is copied into `request`.
 */
#pragma once

#include "proto/fields.h"
#include "proto/request.h"

/* One string. */
int inputs_read_text(struct wire_request *request, const json_t *body, const char *name,
                     struct error *err);
/* One list of token ids. */
int inputs_read_ids(struct wire_request *request, const json_t *body, const char *name,
                    struct error *err);
/* OpenAI's `prompt`: a string or token ids, or a list of either. */
int inputs_read_prompts(struct wire_request *request, const json_t *body, struct error *err);
int inputs_read_messages(struct wire_request *request, const json_t *body, struct error *err);
int inputs_read_stops(struct wire_request *request, const json_t *options, struct error *err);
