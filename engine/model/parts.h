/* What a model is made of; shared by the file that builds one and the file that runs it. */
#pragma once

#include "engine/model/compressor.h"
#include "engine/model/exit.h"

/* Logits are made and read this many rows at a time, which bounds their memory. */
enum { LOGIT_ROWS = 32 };

struct model {
    struct model_info info;
    struct arena arena, page_arena;
    struct compute compute;
    const struct checkpoint *checkpoint;

    const struct tensor *embedding, *first_summary, *separator;
    struct stack_weights stack;
    struct matrix output;
    struct predictor predictor;
    struct exit exit;
    struct compressor compressor;

    struct cache cache;
    struct pass pass;
    struct choice *choices;
    float *logits;
};

/* Reads the checkpoint into the places that the model has for it. */
int model_pack(struct model *model, struct error *err);
