/* Typed members of a JSON object. Null means absent, and an absent member leaves `*out` as it was.
 * A reader fails with -EINVAL and a message that names the member and what it must be. */
#pragma once

#include "proto/document.h"

/* NULL if absent or null. `object` may be NULL. */
json_t *field_get(const json_t *object, const char *name);

/* The first of a NULL-ended list of synonyms that is present, or else the first. */
const char *field_among(const json_t *object, const char *const *names);
#define FIELD_AMONG(object, ...) field_among(object, (const char *const[]){__VA_ARGS__, NULL})

/* Whether it is a number from `low` to `high` with no fraction: 64.0 is as good as 64. */
bool value_is_integer(const json_t *value, double low, double high);

/* Whether it is this string, in any letter case. */
bool value_is_word(const json_t *value, const char *word);

int field_bool(bool *out, const json_t *object, const char *name, struct error *err);
int field_int(int *out, const json_t *object, const char *name, int low, int high,
              struct error *err);
int field_real(float *out, const json_t *object, const char *name, double low, double high,
               struct error *err);
int field_object(json_t **out, const json_t *object, const char *name, struct error *err);

/* Appends the bytes of a string value. */
int value_copy_text(struct text_buffer *out, const json_t *string, struct error *err);
