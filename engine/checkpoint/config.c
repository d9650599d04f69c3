#include "engine/checkpoint/config.h"

#include "engine/base/file.h"
#include "engine/checkpoint/settings.h"

#include <stdio.h>
#include <string.h>

enum { CONFIG_LIMIT = 1 << 20 };

static int parse_end_tokens(struct model_spec *spec, const json_t *config, struct error *err)
{
    return setting_list(spec->end_tokens, &spec->end_token_count, MAX_END_TOKENS, config,
                        "eos_token_id", err);
}

static int parse_model(struct model_spec *spec, const json_t *config, struct error *err)
{
    const char *family = json_string_value(setting(config, "model_type"));
    if (!family)
        return error_set(err, -EINVAL, "model_type is missing");
    snprintf(spec->family, sizeof spec->family, "%s", family);
    TRY(spec_has_cat_blocks(spec) ? config_parse_cat(spec, config, err)
                                  : config_parse_hugging_face(spec, config, err));
    TRY(setting_size(&spec->vocabulary, config, "vocab_size", err));
    TRY(setting_size(&spec->context, config, "max_position_embeddings", err));
    TRY(setting_flag(&spec->tied, config, "tie_word_embeddings", err));
    return parse_end_tokens(spec, config, err);
}

static int read_file(struct model_spec *spec, const char *folder, const char *name,
                     int (*parse)(struct model_spec *, const json_t *, struct error *),
                     struct error *err)
{
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/%s", folder, name));
    CLEANUP(json_decref) json_t *config = NULL;
    TRY(json_file_load(&config, path, CONFIG_LIMIT, err));
    int status = parse(spec, config, err);
    return status < 0 ? error_wrap(err, status, "%s", path) : 0;
}

int config_read(struct model_spec *spec, const char *folder, struct error *err)
{
    *spec = (struct model_spec){0};
    TRY(read_file(spec, folder, "config.json", parse_model, err));
    int status = read_file(spec, folder, "generation_config.json", parse_end_tokens, err);
    if (status < 0 && status != -ENOENT)
        return status;
    status = spec_has_cat_blocks(spec) ? spec_complete_cat(spec, err) : spec_check(spec, err);
    return status < 0 ? error_wrap(err, status, "%s/config.json", folder) : 0;
}
