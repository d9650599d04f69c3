/* Reading the JSON files that come with a tokenizer. */
#pragma once

#include "engine/base/error.h"
#include "engine/text/tokens.h"

#include <jansson.h>
#include <stdbool.h>

/* Reads a JSON object. Every number in it is a real, as some files hold 31-digit integers. */
int json_object_read(json_t **root, const char *path, struct error *err);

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

/* Text without its byte-order mark. */
struct text text_without_mark(struct text text);
