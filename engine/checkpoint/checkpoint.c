/* Opening has three steps: list the tensors in the files, get the spec, and bind each weight of the
 * spec to a tensor. A tensor left over is refused, since the model would compute without it. */
#include "engine/checkpoint/checkpoint.h"

#include "engine/base/file.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/digest.h"
#include "engine/checkpoint/infer.h"
#include "engine/checkpoint/shards.h"

#include <dirent.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct checkpoint {
    struct model_spec spec;
    char folder[PATH_MAX];
    struct tensor_set set;
    struct tensor *views; /* by stack, layer and weight; with no name where the spec has none */
    int layers;           /* of the deeper stack */
};

DEFINE_CLEANUP(DIR *, closedir)

static bool folder_has(char path[PATH_MAX], const char *folder, const char *name)
{
    struct error ignored;
    return path_format(path, &ignored, "%s/%s", folder, name) == 0 && access(path, F_OK) == 0;
}

/* Not by one extended pattern, which matches nothing if memory is short. */
static bool matches_either(const char *const patterns[2], const char *name)
{
    for (int i = 0; i < 2 && patterns[i]; i++)
        if (fnmatch(patterns[i], name, FNM_CASEFOLD | FNM_PERIOD) == 0)
            return true;
    return false;
}

/* Returns whether a file matches; it is an error if two do. */
static int find_only(char path[PATH_MAX], const char *folder, const char *const patterns[2],
                     struct error *err)
{
    CLEANUP(closedir) DIR *listing = opendir(folder);
    if (!listing)
        return error_errno(err, "%s", folder);
    int found = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!matches_either(patterns, entry->d_name))
            continue;
        if (found++)
            return error_set(err, -EINVAL,
                             "%s: holds both %s and %s, and no " SHARD_INDEX_FILE "; name one file",
                             folder, strrchr(path, '/') + 1, entry->d_name);
        TRY(path_format(path, err, "%s/%s", folder, entry->d_name));
    }
    return found;
}

static int load_only_file(struct tensor_set *set, const char *folder, struct error *err)
{
    static const char *const patterns[][2] = {
        {"*.pt", "*.pth"}, {"*.safetensors"}, {"pytorch_model.bin"}, {"*.bin"}};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        char path[PATH_MAX];
        int found = find_only(path, folder, patterns[i], err);
        if (found)
            return found < 0 ? found : tensor_set_load(set, path, err);
    }
    return error_set(err, -ENOENT, "%s: holds no " WEIGHTS_FILE " or .pt file", folder);
}

static int load_folder(struct tensor_set *set, const char *folder, struct error *err)
{
    char path[PATH_MAX];
    if (folder_has(path, folder, WEIGHTS_FILE))
        return tensor_set_load(set, path, err);
    if (!folder_has(path, folder, SHARD_INDEX_FILE))
        return load_only_file(set, folder, err);
    CLEANUP(shards_release) struct shards shards = {0};
    TRY(shards_read(&shards, path, err));
    for (int i = 0; i < shards.count; i++) {
        TRY(path_format(path, err, "%s/%s", folder, shards.names[i]));
        TRY(tensor_set_load(set, path, err));
    }
    return 0;
}

static struct tensor *view(const struct checkpoint *checkpoint, enum stack stack, int layer,
                           enum weight weight)
{
    return &checkpoint->views[((size_t)stack * checkpoint->layers + layer) * WEIGHT_KINDS + weight];
}

/* `views` is the query's, which the key's and the value's follow. */
static void split_fused(struct tensor *views, const struct stack_spec *stack)
{
    struct tensor rest = views[0];
    for (int i = 0; i < 3; i++) {
        views[i] = rest;
        views[i].rows = (i ? stack->kv_heads : stack->heads) * stack->head_size;
        rest.offset += views[i].rows * rest.row_stride * tensor_element_size(rest.type);
    }
}

static int bind_weight(struct checkpoint *checkpoint, bool *used,
                       const struct stored_weight *stored, struct error *err)
{
    const struct model_spec *spec = &checkpoint->spec;
    const struct tensor *tensor;
    TRY(tensor_set_require(&tensor, &checkpoint->set, stored->name, stored->rows, stored->columns,
                           err));
    if (tensor->type == TENSOR_I32)
        return error_set(err, -ENOTSUP,
                         "tensor %s holds integers; quantized weights are not supported",
                         tensor->name);
    used[tensor - checkpoint->set.tensors] = true;
    struct tensor *bound = view(checkpoint, stored->stack, stored->layer, stored->weight);
    *bound = *tensor;
    if (stored->fused)
        split_fused(bound, stored->stack == STACK_DECODER ? &spec->decoder : &spec->compressor);
    return 0;
}

/* Some tied models store the output too. If it is no copy, transformers uses it, and so must we.
 * Training moves every row of an output, so a few rows tell. */
static int settle_tie(struct checkpoint *checkpoint, bool *used, struct error *err)
{
    enum { SAMPLES = 16 };
    struct model_spec *spec = &checkpoint->spec;
    char name[64];
    spec_weight_name(name, spec, STACK_DECODER, 0, WEIGHT_OUTPUT);
    if (!spec->tied || !tensor_set_find(&checkpoint->set, name))
        return 0;
    struct stored_weight stored;
    spec_weight(&stored, spec, STACK_DECODER, 0, WEIGHT_OUTPUT);
    memcpy(stored.name, name, sizeof name);
    TRY(bind_weight(checkpoint, used, &stored, err));
    size_t width = spec->decoder.width;
    CLEANUP(free) float *rows = calloc(2 * width, sizeof *rows);
    if (!rows)
        return error_memory(err);
    for (int i = 0; i <= SAMPLES && spec->tied; i++) {
        int row = (spec->vocabulary - 1) * i / SAMPLES;
        TRY(tensor_read(rows, view(checkpoint, STACK_DECODER, 0, WEIGHT_EMBEDDING), row, 1, err));
        TRY(tensor_read(rows + width, view(checkpoint, STACK_DECODER, 0, WEIGHT_OUTPUT), row, 1,
                        err));
        for (size_t column = 0; column < width; column++)
            spec->tied &= rows[column] == rows[width + column];
    }
    return 0;
}

static int bind_weights(struct checkpoint *checkpoint, struct error *err)
{
    const struct tensor_set *set = &checkpoint->set;
    checkpoint->layers = MAX(checkpoint->spec.decoder.layers, checkpoint->spec.compressor.layers);
    checkpoint->views =
        calloc((size_t)2 * checkpoint->layers * WEIGHT_KINDS, sizeof(struct tensor));
    CLEANUP(free) bool *used = calloc(set->count + 1, sizeof *used);
    if (!checkpoint->views || !used)
        return error_memory(err);
    CLEANUP(free) struct stored_weight *list = NULL;
    int count = spec_list_weights(&list, &checkpoint->spec, err);
    TRY(count);
    for (int i = 0; i < count; i++)
        TRY(bind_weight(checkpoint, used, &list[i], err));
    TRY(settle_tie(checkpoint, used, err));
    /* Old Llama files store RoPE's frequencies, which transformers ignores too. */
    for (int i = 0; i < set->count; i++)
        if (!used[i] && fnmatch("*.rotary_emb.inv_freq", set->tensors[i].name, 0))
            return error_set(err, -ENOTSUP, "tensor %s has no place in this %s model",
                             set->tensors[i].name, checkpoint->spec.family);
    return 0;
}

/* A model that is not supported is refused for what its config says, not for its tensors. */
static int load(struct checkpoint *checkpoint, const char *path, bool is_folder, struct error *err)
{
    struct error config_err;
    int configured = config_read(&checkpoint->spec, checkpoint->folder, &config_err);
    int status = is_folder ? load_folder(&checkpoint->set, path, err)
                           : tensor_set_load(&checkpoint->set, path, err);
    /* A config.json that lies beside a state dict of the authors' belongs to something else. */
    bool infers = status == 0 && infer_applies(&checkpoint->set) &&
                  (configured == -ENOENT || checkpoint->set.pickled);
    if (!infers && configured < 0 && (status == 0 || configured == -ENOTSUP))
        return error_set(err, configured, "%s", config_err.message);
    TRY(status);
    if (infers)
        status = infer_spec(&checkpoint->spec, &checkpoint->set, err);
    if (status == 0)
        status = bind_weights(checkpoint, err);
    return status < 0 ? error_wrap(err, status, "%s", path) : 0;
}

int checkpoint_open(struct checkpoint **checkpoint, const char *path, struct error *err)
{
    struct stat about;
    if (stat(path, &about) < 0)
        return error_errno(err, "%s", path);
    CLEANUP(checkpoint_close) struct checkpoint *opened = calloc(1, sizeof *opened);
    if (!opened)
        return error_memory(err);
    char copy[PATH_MAX];
    TRY(path_format(copy, err, "%s", path));
    TRY(path_format(opened->folder, err, "%s", S_ISDIR(about.st_mode) ? copy : dirname(copy)));
    TRY(load(opened, path, S_ISDIR(about.st_mode), err));
    *checkpoint = TAKE(opened);
    return 0;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    tensor_set_release(&checkpoint->set);
    free(checkpoint->views);
    free(checkpoint);
}

const struct model_spec *checkpoint_spec(const struct checkpoint *checkpoint)
{
    return &checkpoint->spec;
}

const char *checkpoint_folder(const struct checkpoint *checkpoint)
{
    return checkpoint->folder;
}

const struct tensor *checkpoint_tensor(const struct checkpoint *checkpoint, enum stack stack,
                                       int layer, enum weight weight)
{
    if (layer < 0 || layer >= checkpoint->layers)
        return NULL;
    if (stack == STACK_DECODER && weight == WEIGHT_OUTPUT && checkpoint->spec.tied)
        weight = WEIGHT_EMBEDDING;
    const struct tensor *tensor = view(checkpoint, stack, layer, weight);
    return tensor->name ? tensor : NULL;
}

int checkpoint_hash(char hash[65], const struct checkpoint *checkpoint, const char *cache_folder,
                    struct error *err)
{
    CLEANUP(text_release) struct text_buffer digests = {0};
    for (int i = 0; i < checkpoint->set.file_count; i++) {
        int status = digest_file(hash, checkpoint->set.files[i].fd, cache_folder, err);
        if (status < 0)
            return error_wrap(err, status, "%s", checkpoint->folder);
        text_append(&digests, hash, SHA256_DIGITS);
    }
    if (digests.failed)
        return error_memory(err);
    return checkpoint->set.file_count > 1 ? digest_bytes(hash, digests.data, digests.size, err) : 0;
}
