/* Opens and closes the engine, and answers what needs no step. */
#include "engine/base/machine.h"
#include "engine/base/process.h"
#include "engine/calibrate.h"
#include "engine/eval/quality.h"
#include "engine/memory_plan.h"
#include "engine/runtime.h"

#include <string.h>

static int make_scheduler(struct engine *engine, size_t memory, struct error *err)
{
    const struct loaded *loaded = engine->loaded;
    struct layout layout = loaded_layout(loaded, loaded->chunk_sizes[0], 1, false);
    struct scheduler_options options = {
        .summarises = layout.summarises,
        .can_exit = layout.can_exit,
        .chunk_size_count = loaded->chunk_size_count,
    };
    memcpy(options.chunk_sizes, loaded->chunk_sizes, sizeof options.chunk_sizes);
    TRY(memory_plan(&options.pages, loaded, memory, machine_memory(), PROBE_PAGES, err));
    struct cost_model cost;
    TRY(calibrate(&cost, loaded, options.pages + PROBE_PAGES, err));
    TRY(model_reserve_pages(loaded->model, options.pages + PROBE_PAGES, err));
    engine->scheduler = scheduler_new(&options, &cost);
    return engine->scheduler ? 0 : error_memory(err);
}

static int describe(struct engine *engine, const char *name, struct error *err)
{
    const struct loaded *loaded = engine->loaded;
    const struct model_info *model = model_info(loaded->model);
    engine->model_name = strdup(name);
    engine->info = (struct engine_info){
        .model = engine->model_name,
        .family = model->spec->family,
        .hash = loaded->hash,
        .weights = model->weights,
        .kv = model->kv,
        .kernels = model->kernels,
        .threads = pool_threads(loaded->pool),
        .context = model->spec->context,
        .vocabulary = model->vocabulary,
        .chunk_size_count = loaded->chunk_size_count,
        .resident_bytes = model->resident_bytes,
        .cache_bytes = engine->scheduler->table.count * model->page_bytes,
        .chat_error = loaded->chat ? NULL : loaded->chat_error.message,
    };
    memcpy(engine->info.chunk_sizes, loaded->chunk_sizes, sizeof engine->info.chunk_sizes);
    quality_load(engine->info.quality, loaded);
    return engine->model_name ? 0 : error_memory(err);
}

static int start_stepping(struct engine *engine, struct error *err)
{
    int code = start_thread(&engine->thread, step_loop, engine);
    if (code < 0)
        return error_set(err, code, "cannot start the engine's thread: %s", error_name(-code));
    engine->thread_started = true;
    return 0;
}

int engine_open(struct engine **out, const struct engine_options *options, struct error *err)
{
    CLEANUP(engine_close) struct engine *engine = malloc(sizeof *engine);
    if (!engine)
        return error_memory(err);
    *engine = (struct engine){
        .wake = options->wake,
        .wake_context = options->wake_context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
    };
    TRY(loaded_open(&engine->loaded, options, err));
    TRY(make_scheduler(engine, options->memory, err));
    TRY(describe(engine, options->model, err));
    TRY(start_stepping(engine, err));
    *out = TAKE(engine);
    return 0;
}

void engine_close(struct engine *engine)
{
    if (!engine)
        return;
    if (engine->thread_started) {
        pthread_mutex_lock(&engine->lock);
        engine->closing = true;
        pthread_cond_signal(&engine->work);
        pthread_mutex_unlock(&engine->lock);
        pthread_join(engine->thread, NULL);
    }
    if (engine->scheduler)
        scheduler_free(engine->scheduler);
    if (engine->loaded)
        loaded_close(engine->loaded);
    free(engine->model_name);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine)
{
    return &engine->info;
}

struct engine_stats engine_stats(struct engine *engine)
{
    size_t page_bytes = model_info(engine->loaded->model)->page_bytes;
    const struct scheduler *scheduler = engine->scheduler;
    pthread_mutex_lock(&engine->lock);
    struct engine_stats stats = {
        .used_bytes = scheduler->table.held * page_bytes,
        .cached_bytes = scheduler->table.cached * page_bytes,
        .steps = engine->steps,
        .step_started = scheduler->step.batch.count ? scheduler->step.started : 0,
        .cost_error = scheduler->cost.error,
    };
    for (int i = 0; i < scheduler->count; i++)
        stats.running += scheduler->sequences[i]->claimed_end > 0;
    stats.waiting = scheduler->count - stats.running;
    pthread_mutex_unlock(&engine->lock);
    return stats;
}

int engine_tokenize(struct tokens *out, const struct engine *engine, struct text text,
                    bool add_special, struct error *err)
{
    return tokenizer_encode(out, engine->loaded->tokenizer, text,
                            add_special ? ENCODE_ADD_SPECIAL : 0, err);
}

int engine_tokenize_chat(struct tokens *out, const struct engine *engine,
                         const struct chat_message *messages, int count, struct error *err)
{
    if (!engine->loaded->chat)
        return error_set(err, -EINVAL, "%s", engine->info.chat_error);
    return chat_encode(out, engine->loaded->chat, messages, count, err);
}

int engine_detokenize(struct text_buffer *out, const struct engine *engine, const int32_t *ids,
                      int count, struct error *err)
{
    return tokenizer_decode(out, engine->loaded->tokenizer, ids, count, err);
}

struct text engine_token_bytes(const struct engine *engine, int32_t id)
{
    return tokenizer_bytes(engine->loaded->tokenizer, id);
}

bool engine_token_is_control(const struct engine *engine, int32_t id)
{
    return tokenizer_is_control(engine->loaded->tokenizer, id);
}
