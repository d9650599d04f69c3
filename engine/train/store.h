/* A run's folder. All that resuming needs is in its subfolder `training`: the config and tokenizer,
 * which never change, and one file with the weights, the optimizer and the progress. The model's
 * own three files are copies, written after that one. Every file is replaced atomically, so the
 * process can die at any point. */
#pragma once

#include "engine/base/file.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/train/adamw.h"

/* Counts are doubles, as JSON's numbers are. */
struct progress {
    double seconds, steps, tokens;
    double windows; /* the place in the order in which text is read */
    double planned_seconds, planned_steps, batch, learning_rate;
    double asked_vocabulary, text_fingerprint;
};

struct store {
    const char *folder;
    char inner[PATH_MAX], tokenizer[PATH_MAX], state[PATH_MAX];
    int lock;
    bool locked;
    bool resumes; /* a run is there */
};

/* Makes and locks the folder. Refuses one that holds another model, or that a run is using.
 * `tokenizer` is the user's, which may lie in the folder, or NULL. */
int store_open(struct store *store, const char *folder, const char *tokenizer, struct error *err);
void store_release(struct store *store);

/* Takes the user's tokenizer for a new run, or checks it against that of a resumed one. */
int store_adopt_tokenizer(const struct store *store, const char *path, struct error *err);

int store_save(const struct store *store, const struct model_spec *spec, const struct adamw *adamw,
               const struct progress *progress, struct error *err);
int store_read_progress(struct progress *progress, const struct store *store, struct error *err);
int store_read_banks(const struct adamw *adamw, const struct store *store, struct error *err);
