/* Reads a pickle as a description of values. Nothing is called or imported: a call is recorded as a
 * value like any other, and a global that a state dict has no use for is refused by name. Time and
 * memory are linear in the pickle's size, and nothing recurses. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>
#include <stdint.h>

enum { PICKLE_LIMIT = 4 << 20 };

enum pickle_kind {
    PICKLE_OTHER, /* None, a boolean, a float or a list */
    PICKLE_INTEGER,
    PICKLE_TEXT,
    PICKLE_TUPLE,
    PICKLE_DICT,
    PICKLE_MARK,
    /* Globals. */
    PICKLE_DICT_CLASS,
    PICKLE_TENSOR_FUNCTION,
    PICKLE_PARAMETER_FUNCTION,
    PICKLE_STORAGE_CLASS, /* `number` is an enum tensor_type */
    /* What PyTorch would build. The items are the arguments. */
    PICKLE_STORAGE,
    PICKLE_TENSOR,
};

struct pickle_value {
    enum pickle_kind kind;
    uint32_t size; /* of the text or the items */
    union {
        int64_t number;
        const char *text; /* within the pickle's bytes; not terminated */
        const struct pickle_value **items;
    };
};

struct pickle_pair {
    const struct pickle_value *dict, *key, *value;
};

/* Zero-initialise it. */
struct pickle {
    const struct pickle_value *root;
    struct pickle_pair *pairs; /* of all dicts, in the order that they were set */
    size_t pair_count;
    struct pickle_value *values;
    const struct pickle_value **items;
};

int pickle_parse(struct pickle *pickle, const void *bytes, size_t size, struct error *err);
void pickle_release(struct pickle *pickle);
#define pickle_release_at_exit pickle_release

/* An item of a tuple, storage or tensor. NULL if `value` is, or has no such item of that kind. */
const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index,
                                       enum pickle_kind kind);
