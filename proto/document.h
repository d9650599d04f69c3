/* A request's bytes as a JSON object, within the limits of wire.h. */
#pragma once

#include "engine/base/json_file.h"
#include "proto/wire.h"

/* -EBADMSG if the bytes are not a JSON object, and -E2BIG past a limit. An integer too wide for
 * jansson becomes a string if its key is "seed", and a real elsewhere. */
int document_parse(json_t **document, struct wire_text body, struct error *err);
