/* A dense model's adapter: what gives it chunk sizes. It lies in two files, each under the weights'
 * hash. The fit is made automatically. A tuned scorer, the user's or one that comes with catd,
 * overrides the fit's scores and fixes its exit layer; no fit ever writes to that file. */
#pragma once

#include "engine/adapt/scorer.h"
#include "engine/loaded.h"
#include "engine/model/arena.h"

struct adapter {
    struct loaded *loaded; /* whose model holds the predictor */
    struct arena arena;
    struct exit_map exit;     /* its layer is 0 if there is none */
    char path[PATH_MAX];      /* of the fit */
    struct safetensors *file; /* the stored fit, which `exit` reads from */
    struct scorer *fitted;    /* the fit's own scores */
    struct scorer *tuned;     /* or NULL */
    char tuned_path[PATH_MAX];
};

struct adapter_options {
    bool refit; /* even if a fit is stored; it is then an error if the new one cannot be */
    /* Above 0, asks for a fit with this exit, to tune from. The fit is not stored, and a tuned
     * scorer is read but not applied. */
    int exit_layer;
    const struct reporter *reporter;
};

/* Puts the adapter into a model that has none, and fits and stores one if it must. A file that is
 * damaged or made for other weights is reported and passed over. */
int adapter_open(struct adapter **adapter, struct loaded *loaded, struct adapter_options options,
                 struct error *err);
/* The model keeps what it was given. */
void adapter_close(struct adapter *adapter);
DEFINE_CLEANUP(struct adapter *, adapter_close)

/* Where the user's tuned scorer goes. */
int adapter_tuned_path(char path[PATH_MAX], const struct loaded *loaded, struct error *err);
/* Fails if it could not be stored, so that no tuning is wasted. */
int adapter_check_storage(const struct loaded *loaded, struct error *err);
int adapter_store_tuned(const struct loaded *loaded, const struct scorer *scorer,
                        struct error *err);

/* Tells adapters apart: every fit or tuning moves the predictor's biases. */
uint32_t adapter_mark(const struct loaded *loaded);
