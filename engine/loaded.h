/* A model with all that belongs to it, before any scheduler or thread of the engine's own. */
#pragma once

#include "engine/engine.h"
#include "engine/model/model.h"
#include "engine/sample/sampler.h"
#include "engine/text/chat.h"

struct loaded {
    char cache_folder[PATH_MAX];
    char hash[65]; /* of the weights */
    struct pool *pool;
    struct checkpoint *checkpoint;
    struct tokenizer *tokenizer;
    struct chat *chat; /* NULL if chat_error says why there is none */
    struct error chat_error;
    struct model *model; /* with its adapter, if it needs one; no pages are reserved */
    struct sampler *samplers[POOL_MAX_THREADS]; /* one for each worker */
    const char *predictor; /* the adapter's is "fitted", "shipped" or "tuned"; NULL with none */
    int chunk_sizes[MAX_CHUNK_SIZES], chunk_size_count; /* those on offer, ascending */
    int end_tokens[MAX_END_TOKENS], end_token_count;
};

/* Finds or downloads the model, packs it, and loads or fits its adapter. */
int loaded_open(struct loaded **loaded, const struct engine_options *options, struct error *err);
/* The same, but leaves the adapter to the caller. */
int loaded_open_bare(struct loaded **loaded, const struct engine_options *options,
                     struct error *err);
void loaded_close(struct loaded *loaded);
DEFINE_CLEANUP(struct loaded *, loaded_close)

bool loaded_needs_adapter(const struct loaded *loaded);

struct layout loaded_layout(const struct loaded *loaded, int chunk_size, int prompt_tokens,
                            bool scores_prompt);
