/* JSON files as other programs and people save them. A byte-order mark is skipped, strings may hold
 * NUL, and every number is read as a real, because some files hold integers past 64 bits: use
 * json_number_value() or json_whole_number(), never json_integer_value(). */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

DEFINE_CLEANUP(json_t *, json_decref)

/* The document must be an object. Messages start with the path; a missing file gives -ENOENT. */
int json_file_load(json_t **object, const char *path, size_t limit, struct error *err);

/* The same for bytes in memory. */
int json_file_parse(json_t **object, const char *bytes, size_t size, struct error *err);

/* Writes it indented, as file_replace() does. A NULL `object` is taken as a failed allocation. */
int json_file_save(const char *path, const json_t *object, struct error *err);

/* Whether `value`, which may be NULL, is a whole number from `low` to `high`. */
bool json_whole_number(int64_t *number, const json_t *value, int64_t low, int64_t high);
