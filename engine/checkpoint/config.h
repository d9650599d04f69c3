/* A model's spec from its config.json, and back. */
#pragma once

#include "engine/checkpoint/spec.h"

/* Reads config.json and, if it is there, generation_config.json. */
int config_read(struct model_spec *spec, const char *folder, struct error *err);

/* Writes the config.json of a "cat" or "cat-dense" model. Beside it belong tokenizer.json, and a
 * model.safetensors that holds what spec_list_weights() lists. */
int config_write(const char *folder, const struct model_spec *spec, struct error *err);
