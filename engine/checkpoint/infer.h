/* The CAT authors save no config, so their models' sizes are read off the tensors. */
#pragma once

#include "engine/checkpoint/spec.h"
#include "engine/checkpoint/tensor_set.h"

/* Whether the tensors have the authors' names. */
bool infer_applies(const struct tensor_set *set);

int infer_spec(struct model_spec *spec, const struct tensor_set *set, struct error *err);
