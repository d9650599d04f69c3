/* Members of the JSON files that come with a tokenizer. */
#pragma once

#include "engine/base/json_file.h"
#include "engine/text/tokens.h"

/* NULL if the member is absent or null. */
json_t *json_member(const json_t *object, const char *key);

bool json_flag(const json_t *object, const char *key, bool otherwise);

/* The "type" member, or a word to show in its place. */
const char *json_type_name(const json_t *object);
bool json_has_type(const json_t *object, const char *type);

/* Empty, with NULL data, for anything but a string. */
struct text json_text(const json_t *string);

/* The number as a token id below `limit`, or -1. */
int32_t json_id(const json_t *number, int32_t limit);
