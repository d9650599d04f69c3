/* Trains a CAT, or the dense baseline, from text files. This is the only way into the trainer. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/reporter.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

enum { TRAIN_MAX_CHUNK_SIZES = 7, TRAIN_UNSET = -1 };

/* Zero asks for what suits the time, or for what a resumed run has. */
struct train_shape {
    int width, layers, hidden;
    int compressor_width, compressor_hidden;
    int compressor_layers; /* zero is a linear compressor, so this asks with TRAIN_UNSET */
    int vocabulary, context;
    const int *chunk_sizes;
    int chunk_size_count;
    bool dense;
};

/* What a run is and where it stands. */
struct train_status {
    struct train_shape shape;
    double parameters, text_bytes; /* of the training part */
    int threads, batch;
    const char *blas_core;
    double steps, tokens, seconds; /* so far, earlier sittings included */
    double seconds_left;
    bool finished;
    /* Of the steps since the last report, or zero if there were none. */
    double training_loss, tokens_per_second;
    /* Nats a token, by chunk size. A dense model has the one chunk size 1. */
    double held_out_loss[TRAIN_MAX_CHUNK_SIZES];
};

struct train_options {
    const char *const *texts;
    int text_count;
    const char *folder;
    const char *tokenizer; /* a tokenizer.json or its folder; NULL to learn one */
    struct train_shape shape;
    /* Zero asks for the default, or for what a resumed run has. Steps, if given, replace time. */
    double minutes, learning_rate;
    int steps, batch;
    int threads;
    uint64_t seed;

    const struct reporter *reporter;
    const volatile sig_atomic_t *stop; /* once it is set, the run saves and returns */
    /* Either may be NULL: before the first step, and after each measure of the held-out loss. */
    void (*started)(const struct train_status *status);
    void (*measured)(const struct train_status *status);
};

/* Trains into the folder, or resumes the run that is there. The folder is a model from the first
 * checkpoint on. -EINTR if it was stopped. */
int train(const struct train_options *options, struct error *err);
