/* Python's json.dumps(value, ensure_ascii=False), whose spacing and escapes no JSON library for C
 * matches, and which must keep the strings' marks. */
#pragma once

#include "engine/text/template/value.h"

/* A negative `indent` keeps it on one line. */
struct string value_to_json(struct template_job *job, struct value value, int64_t indent);
