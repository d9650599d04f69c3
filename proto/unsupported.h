/* Features of other servers that catd lacks. To ignore one would give the client something else
 * than it asked for, so it is refused by name, unless its value asks for nothing. */
#pragma once

#include "proto/fields.h"

int unsupported_check(json_t *options, struct error *err);
