#include "engine/loaded.h"

#include "engine/adapt/adapter.h"
#include "engine/base/machine.h"
#include "engine/hub/hub.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

/* The released CATs come with no tokenizer. They use GPT-2's, padded to this many rows. */
enum { PADDED_GPT2_VOCABULARY = 50432, LARGEST_DENSE_CHUNK = 32 };

static int open_text(struct loaded *loaded, const struct reporter *reporter, struct error *err)
{
    const struct model_spec *spec = checkpoint_spec(loaded->checkpoint);
    const char *folder = checkpoint_folder(loaded->checkpoint);
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/tokenizer.json", folder));
    if (spec->vocabulary == PADDED_GPT2_VOCABULARY && strncmp(spec->family, "cat", 3) == 0 &&
        access(path, F_OK) < 0)
        TRY(hub_find_file(path, "openai-community/gpt2", "tokenizer.json", loaded->cache_folder,
                          reporter, err));
    TRY(tokenizer_open(&loaded->tokenizer, path, err));
    int status = chat_open(&loaded->chat, folder, loaded->tokenizer, &loaded->chat_error);
    if (status == -ENOMEM)
        return error_memory(err);
    if (status < 0 && status != -ENOENT) {
        error_format(err, "chat requests will be refused: %s", loaded->chat_error.message);
        report_warning(reporter, err->message);
    }

    /* An id past the tokenizer's can never be generated. */
    for (int i = 0; i < spec->end_token_count; i++)
        if (spec->end_tokens[i] < tokenizer_size(loaded->tokenizer))
            loaded->end_tokens[loaded->end_token_count++] = spec->end_tokens[i];
    int32_t end_of_text = tokenizer_find_added(loaded->tokenizer, "<|endoftext|>");
    if (!spec->end_token_count && end_of_text >= 0)
        loaded->end_tokens[loaded->end_token_count++] = end_of_text;
    return 0;
}

/* A set of chunk sizes is their sum: each is a power of two. */
static int model_chunk_sizes(const struct model_spec *spec)
{
    if (!spec->summarises)
        return 2 * LARGEST_DENSE_CHUNK - 1;
    int sizes = 0;
    for (int i = 0; i < spec->chunk_size_count; i++)
        sizes |= spec->chunk_sizes[i];
    return sizes;
}

static int refuse_chunk_size(int size, int available, struct error *err)
{
    CLEANUP(text_release) struct text_buffer list = {0};
    for (int left = available; left; left &= left - 1)
        text_printf(&list, "%s%d", list.size ? ", " : "", left & -left);
    if (list.failed)
        return error_memory(err);
    return error_set(err, -EINVAL, "this model has no chunk size %d; it has %s", size, list.data);
}

static int choose_chunk_sizes(struct loaded *loaded, const struct engine_options *options,
                              struct error *err)
{
    int available = model_chunk_sizes(checkpoint_spec(loaded->checkpoint)), chosen = 0;
    for (int i = 0; i < options->chunk_size_count; i++) {
        int size = options->chunk_sizes[i];
        if (__builtin_popcount(size) != 1 || !(size & available))
            return refuse_chunk_size(size, available, err);
        chosen |= size;
    }
    for (int left = chosen ?: available; left; left &= left - 1)
        loaded->chunk_sizes[loaded->chunk_size_count++] = left & -left;
    return 0;
}

/* Any mix of prose, code and figures would do: only each channel's typical size is taken from it.
 */
static const char ordinary_text[] =
    "The old bridge over the Tay was opened in June 1878 and fell in a storm eighteen months "
    "later. "
    "Engineers blamed the wind, poor castings and careless upkeep.\n\n"
    "\"Why didn't anyone check it?\" she asked. \"I'm sure they meant to,\" he said, \"but we were "
    "all busy, and it looked fine.\"\n\n"
    "def mean(values):\n    if not values:\n        raise ValueError(\"empty list\")\n"
    "    return sum(values) / len(values)\n\n"
    "Cells turn glucose into energy in three stages. If 4x + 7 = 31, then x = 6.\n"
    "- Flour: 500 g ($1.20)\n- Milk: 0.3 litres\n\n"
    "Le train part \u00e0 midi. \u4eca\u5929\u5929\u6c14\u5f88\u597d\u3002 "
    "Shares rose sharply on Tuesday after the central bank said that it would keep rates "
    "unchanged, "
    "although several members of its board had argued for a cut.";

static int balance(const struct loaded *loaded, struct error *err)
{
    struct tokens tokens;
    struct text text = {ordinary_text, sizeof ordinary_text - 1};
    TRY(tokenizer_encode(&tokens, loaded->tokenizer, text, ENCODE_ADD_SPECIAL, err));
    int status = model_balance(loaded->model, tokens.ids, tokens.count, err);
    free(tokens.ids);
    return status;
}

static int open_model(struct loaded *loaded, const struct engine_options *options,
                      struct error *err)
{
    struct model_options model_options = {
        .weights = options->weights,
        .kv = options->kv,
        .kernels = options->kernels,
        .vocabulary = tokenizer_size(loaded->tokenizer),
    };
    TRY(model_open(&loaded->model, loaded->checkpoint, &model_options, loaded->pool, err));
    TRY(balance(loaded, err));
    return checkpoint_hash(loaded->hash, loaded->checkpoint, loaded->cache_folder, err);
}

static int make_samplers(struct loaded *loaded, struct error *err)
{
    for (int i = 0; i < pool_threads(loaded->pool); i++) {
        loaded->samplers[i] =
            sampler_new(model_info(loaded->model)->vocabulary, model_kernels(loaded->model));
        if (!loaded->samplers[i])
            return error_memory(err);
    }
    return 0;
}

int loaded_open_bare(struct loaded **out, const struct engine_options *options, struct error *err)
{
    CLEANUP(loaded_close) struct loaded *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return error_memory(err);
    char path[PATH_MAX];
    TRY(pool_open(&loaded->pool, options->threads ?: machine_threads(), err));
    TRY(hub_cache_folder(loaded->cache_folder, options->cache_folder, err));
    TRY(hub_find_model(path, options->model, loaded->cache_folder, options->reporter, err));
    TRY(checkpoint_open(&loaded->checkpoint, path, err));
    TRY(choose_chunk_sizes(loaded, options, err));
    TRY(open_text(loaded, options->reporter, err));
    TRY(open_model(loaded, options, err));
    TRY(make_samplers(loaded, err));
    *out = TAKE(loaded);
    return 0;
}

bool loaded_needs_adapter(const struct loaded *loaded)
{
    return !checkpoint_spec(loaded->checkpoint)->summarises &&
           loaded->chunk_sizes[loaded->chunk_size_count - 1] > 1;
}

int loaded_open(struct loaded **out, const struct engine_options *options, struct error *err)
{
    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    TRY(loaded_open_bare(&loaded, options, err));
    struct adapter *adapter = NULL;
    if (loaded_needs_adapter(loaded))
        TRY(adapter_open(&adapter, loaded, (struct adapter_options){.reporter = options->reporter},
                         err));
    adapter_close(adapter);
    /* The tokenizer's JSON took tens of megabytes in small pieces, which malloc would keep. */
    malloc_trim(0);
    *out = TAKE(loaded);
    return 0;
}

void loaded_close(struct loaded *loaded)
{
    if (!loaded)
        return;
    for (int i = 0; i < POOL_MAX_THREADS; i++)
        sampler_free(loaded->samplers[i]);
    model_close(loaded->model);
    chat_close(loaded->chat);
    tokenizer_close(loaded->tokenizer);
    checkpoint_close(loaded->checkpoint);
    pool_close(loaded->pool);
    free(loaded);
}

struct layout loaded_layout(const struct loaded *loaded, int chunk_size, int prompt_tokens,
                            bool scores_prompt)
{
    const struct model_info *info = model_info(loaded->model);
    return (struct layout){
        .summarises = info->spec->summarises,
        .chunk_size = chunk_size,
        .prompt_tokens = prompt_tokens,
        .scores_prompt = scores_prompt,
        .can_exit = info->can_exit,
    };
}
