/* The config.json of a model that catd trained. What it shares with Hugging Face's files keeps
 * their names, and config.c reads that part. */
#include "engine/base/file.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/settings.h"

#include <string.h>

enum { FORMAT_VERSION = 1 };

static int parse_stack(struct stack_spec *stack, const json_t *sizes, struct error *err)
{
    TRY(setting_size(&stack->width, sizes, "width", err));
    TRY(setting_size(&stack->layers, sizes, "layers", err));
    TRY(setting_size(&stack->heads, sizes, "heads", err));
    TRY(setting_size(&stack->kv_heads, sizes, "kv_heads", err));
    TRY(setting_size(&stack->head_size, sizes, "head_size", err));
    TRY(setting_size(&stack->hidden, sizes, "hidden", err));
    return setting_flag(&stack->qk_norm, sizes, "qk_norm", err);
}

static json_t *format_stack(const struct stack_spec *stack)
{
    return json_pack("{si si si si si si sb}", "width", stack->width, "layers", stack->layers,
                     "heads", stack->heads, "kv_heads", stack->kv_heads, "head_size",
                     stack->head_size, "hidden", stack->hidden, "qk_norm", stack->qk_norm);
}

int config_parse_cat(struct model_spec *spec, const json_t *config, struct error *err)
{
    int version = 0;
    TRY(setting_size(&version, config, "format_version", err));
    if (version != FORMAT_VERSION)
        return error_set(err, -ENOTSUP, "format_version is %d, but this catd reads version %d",
                         version, FORMAT_VERSION);
    int status = parse_stack(&spec->decoder, setting(config, "decoder"), err);
    if (status < 0)
        return error_wrap(err, status, "decoder");
    spec->summarises = !strcmp(spec->family, "cat");
    if (!spec->summarises)
        return 0;
    status = parse_stack(&spec->compressor, setting(config, "compressor"), err);
    if (status < 0)
        return error_wrap(err, status, "compressor");
    TRY(setting_size(&spec->largest_chunk, config, "largest_chunk", err));
    return setting_list(spec->chunk_sizes, &spec->chunk_size_count, MAX_CHUNK_SIZES, config,
                        "chunk_sizes", err);
}

static json_t *format_list(const int *list, int count)
{
    CLEANUP(json_decref) json_t *array = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(array, json_integer(list[i])))
            return NULL;
    return TAKE(array);
}

static json_t *format_config(const struct model_spec *spec)
{
    CLEANUP(json_decref)
    json_t *config =
        json_pack("{ss si si si sb so so}", "model_type", spec->family, "format_version",
                  FORMAT_VERSION, "vocab_size", spec->vocabulary, "max_position_embeddings",
                  spec->context, "tie_word_embeddings", spec->tied, "eos_token_id",
                  format_list(spec->end_tokens, spec->end_token_count), "decoder",
                  format_stack(&spec->decoder));
    if (!spec->summarises)
        return TAKE(config);
    json_t *more = json_pack("{so si so}", "compressor", format_stack(&spec->compressor),
                             "largest_chunk", spec->largest_chunk, "chunk_sizes",
                             format_list(spec->chunk_sizes, spec->chunk_size_count));
    return json_object_update_new(config, more) ? NULL : TAKE(config);
}

int config_write(const char *folder, const struct model_spec *spec, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/config.json", folder));
    if (!spec_has_cat_blocks(spec))
        return error_set(err, -EINVAL, "%s: cannot write a %s model", path, spec->family);
    TRY(spec_check(spec, err));
    CLEANUP(json_decref) json_t *config = format_config(spec);
    return json_file_save(path, config, err);
}
