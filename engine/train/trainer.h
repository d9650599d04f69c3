/* A model in training: one step, and the held-out loss. A batch's sequences are dealt to lanes,
 * each with its own activations and gradients, so threads meet only to add those up. The same
 * number of lanes gives the same bits. */
#pragma once

#include "engine/train/adamw.h"
#include "engine/train/corpus.h"

enum { MAX_BATCH = 4096 };

/* All borrowed. */
struct trainer_inputs {
    const struct model_spec *spec;
    const struct corpus *corpus;
    const struct tokenizer *tokenizer;
    struct pool *pool;
    int batch; /* sequences a step */
};

struct trainer;

/* The weights start as zeros. Refuses a model that the machine's memory cannot train. */
int trainer_open(struct trainer **trainer, const struct trainer_inputs *inputs, struct error *err);
void trainer_close(struct trainer *trainer);
DEFINE_CLEANUP(struct trainer *, trainer_close)

const struct adamw *trainer_banks(const struct trainer *trainer);

/* A sum of cross-entropies, and how many. */
struct loss {
    double sum, tokens;
};

struct trainer_step {
    double number; /* from 1 */
    double rate;
    uint64_t first_window; /* it reads a batch of consecutive ones */
    int chunk_size;
};

int trainer_step(struct loss *loss, struct trainer *trainer, struct trainer_step step,
                 struct error *err);

/* Always on the same windows. */
struct loss trainer_held_out(struct trainer *trainer, int chunk_size);
