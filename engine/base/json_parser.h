/* json_loadb(), made safe against a lack of memory. All JSON from outside is parsed here. */
#pragma once

#include <jansson.h>

/* Fails with -ENOMEM, or with -EINVAL and the cause in `fault`. */
int json_parse(json_t **root, json_error_t *fault, const char *bytes, size_t size, size_t flags);
