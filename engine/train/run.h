/* Everything that a run holds, made anew or taken up from its folder. */
#pragma once

#include "engine/train/store.h"
#include "engine/train/train.h"
#include "engine/train/trainer.h"

struct training_run {
    struct model_spec spec;
    struct progress progress;
    struct store store;
    struct pool *pool;
    struct corpus *corpus;
    struct tokenizer *tokenizer;
    struct trainer *trainer;
};

/* Takes a zeroed run, which the caller releases after a failure too. */
int training_run_open(struct training_run *run, const struct train_options *options,
                      struct error *err);
void training_run_release(struct training_run *run);
