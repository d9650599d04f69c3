/* Filters, tests, methods and global functions. The parser looks each up by name, so one that we
 * lack is refused before any request needs it. */
#pragma once

#include "engine/text/template/value.h"

enum { BUILTIN_MAX_ARGUMENTS = 3 };

enum builtin_kind { BUILTIN_FILTER, BUILTIN_TEST, BUILTIN_METHOD, BUILTIN_FUNCTION };

/* An argument that was not given is undefined. */
struct call {
    struct template_job *job;
    const struct builtin *builtin;
    struct value subject; /* what is filtered, tested or called upon */
    struct value arguments[BUILTIN_MAX_ARGUMENTS];
};

struct builtin {
    const char *name;
    struct value (*run)(const struct call *call);
    int variant; /* tells apart the names that share `run` */
    const char *parameters[BUILTIN_MAX_ARGUMENTS];
};

/* NULL if there is none. */
const struct builtin *builtin_find(enum builtin_kind kind, struct text name);
