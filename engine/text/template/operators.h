/* Jinja's operators and subscripts. */
#pragma once

#include "engine/text/template/value.h"

enum operation {
    OPERATION_EQUAL,
    OPERATION_UNEQUAL,
    OPERATION_LESS,
    OPERATION_LESS_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_EQUAL,
    OPERATION_IN,
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_CONCATENATE,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_MODULO,
};

const char *operation_symbol(enum operation operation);
struct value value_operate(struct template_job *job, enum operation operation, struct value left,
                           struct value right);

/* Both container[key] and container.key. What is not there is undefined. */
struct value value_subscript(struct template_job *job, struct value container, struct value key);

/* container[start:stop:step], where a bound may be absent. */
struct value value_slice(struct template_job *job, struct value container,
                         const struct value bounds[3]);

/* In characters, for a string. */
int64_t value_length(struct template_job *job, struct value value);
