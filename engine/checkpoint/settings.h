/* What the two kinds of config.json share. A setting that is null is absent, and an absent one
 * leaves its variable as it was: at the default, or at 0 if it is required. */
#pragma once

#include "engine/base/json_file.h"
#include "engine/checkpoint/spec.h"

const json_t *setting(const json_t *object, const char *key);
int setting_size(int *size, const json_t *object, const char *key, struct error *err);
int setting_positive(double *real, const json_t *object, const char *key, struct error *err);
int setting_flag(bool *flag, const json_t *object, const char *key, struct error *err);

/* One whole number, or a list of at most `capacity`. */
int setting_list(int *list, int *count, int capacity, const json_t *object, const char *key,
                 struct error *err);

/* Refuses the setting, quoting its value, unless it is absent or equals `supported`, in JSON. */
int setting_expect(const json_t *object, const char *key, const char *supported, struct error *err);

int config_parse_hugging_face(struct model_spec *spec, const json_t *config, struct error *err);
int config_parse_cat(struct model_spec *spec, const json_t *config, struct error *err);
