#include "engine/adapt/adapt.h"

#include "engine/adapt/adapter.h"

int adapt(struct adapt_result *result, const struct engine_options *engine, struct error *err)
{
    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    TRY(loaded_open_bare(&loaded, engine, err));
    const struct model_spec *spec = checkpoint_spec(loaded->checkpoint);
    if (spec->summarises)
        return error_set(err, -EINVAL, "a CAT was trained for its chunk sizes, and has no adapter");
    if (!loaded_needs_adapter(loaded))
        return error_set(err, -EINVAL, "chunk size 1 is the exact model, and needs no adapter");
    *result = (struct adapt_result){.layers = spec->decoder.layers};
    TRY(adapter_path(result->path, loaded, err));
    return adapter_refit(&result->exit_layer, loaded, engine->reporter, err);
}
