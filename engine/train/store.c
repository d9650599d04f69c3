#include "engine/train/store.h"

#include "engine/base/json_file.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/shards.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_VERSION "1"

enum { BANKS = 3, NAME_SIZE = 80, TOKENIZER_LIMIT = 256 << 20 };

static const char *const model_files[] = {WEIGHTS_FILE, "config.json", "tokenizer.json"};
static const char *const bank_prefixes[BANKS] = {"", "mean.", "square."};

#define FIELD(member)                              \
    {                                              \
#member, offsetof(struct progress, member) \
    }
static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    FIELD(seconds),
    FIELD(steps),
    FIELD(tokens),
    FIELD(windows),
    FIELD(planned_seconds),
    FIELD(planned_steps),
    FIELD(batch),
    FIELD(learning_rate),
    FIELD(asked_vocabulary),
    FIELD(text_fingerprint),
};

/* A kill during a save leaves file_replace()'s temporary file, as large as a checkpoint. */
static void remove_leftovers(const char *folder)
{
    static const char pattern[] =
        "@(@(model|state).safetensors|@(config|tokenizer).json).+([0-9]).tmp";
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch(pattern, entry->d_name, FNM_EXTMATCH) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

static int refuse_other_model(const char *folder, const char *tokenizer, struct error *err)
{
    struct stat given = {0}, found;
    if (tokenizer && stat(tokenizer, &given) < 0)
        return error_errno(err, "%s", tokenizer);
    for (size_t i = 0; i < COUNT_OF(model_files); i++) {
        char path[PATH_MAX];
        TRY(path_format(path, err, "%s/%s", folder, model_files[i]));
        if (stat(path, &found) == 0 &&
            (found.st_ino != given.st_ino || found.st_dev != given.st_dev))
            return error_set(err, -EEXIST,
                             "%s: exists, with no run to resume beside it; choose another folder",
                             path);
    }
    return 0;
}

int store_open(struct store *store, const char *folder, const char *tokenizer, struct error *err)
{
    *store = (struct store){.folder = folder};
    TRY(path_format(store->inner, err, "%s/training", folder));
    TRY(path_format(store->tokenizer, err, "%s/tokenizer.json", store->inner));
    TRY(path_format(store->state, err, "%s/state.safetensors", store->inner));
    if (access(store->state, F_OK) < 0)
        TRY(refuse_other_model(folder, tokenizer, err));
    TRY(file_make_parents(store->state, err));
    store->lock = open(store->inner, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->lock < 0)
        return error_errno(err, "%s", store->inner);
    store->locked = true;
    if (flock(store->lock, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? error_set(err, -EBUSY, "%s: another process is training there", folder)
                   : error_errno(err, "%s", store->inner);
    store->resumes = access(store->state, F_OK) == 0;
    remove_leftovers(folder);
    remove_leftovers(store->inner);
    return 0;
}

void store_release(struct store *store)
{
    if (store->locked)
        close(store->lock);
}

static int copy_tokenizer(const char *to, const char *from, struct error *err)
{
    CLEANUP(text_release) struct text_buffer bytes = {0};
    TRY(file_read(&bytes, from, TOKENIZER_LIMIT, err));
    return file_replace(to, bytes.data, bytes.size, err);
}

int store_adopt_tokenizer(const struct store *store, const char *path, struct error *err)
{
    if (!store->resumes)
        return copy_tokenizer(store->tokenizer, path, err);
    CLEANUP(json_decref) json_t *given = NULL, *kept = NULL;
    TRY(json_file_load(&given, path, TOKENIZER_LIMIT, err));
    TRY(json_file_load(&kept, store->tokenizer, TOKENIZER_LIMIT, err));
    return json_equal(given, kept) ? 0 : error_set(err, -EINVAL, "it has another tokenizer");
}

static const struct bank *bank_of(const struct adamw *adamw, int index)
{
    return (const struct bank *[BANKS]){adamw->weights, adamw->means, adamw->squares}[index];
}

/* Writes the first `banks` banks. */
static int write_banks(const char *path, const struct adamw *adamw, int banks,
                       const char *const *metadata, struct error *err)
{
    int tensors = adamw->weights->tensor_count, count = banks * tensors;
    CLEANUP(free) struct safetensors_entry *entries = calloc(count, sizeof *entries);
    CLEANUP(free) char *names = calloc(count, NAME_SIZE);
    if (!entries || !names)
        return error_memory(err);
    for (int i = 0; i < count; i++) {
        const struct stored_weight *tensor = &adamw->weights->tensors[i % tensors];
        char *name = names + (size_t)i * NAME_SIZE;
        snprintf(name, NAME_SIZE, "%s%s", bank_prefixes[i / tensors], tensor->name);
        entries[i] =
            (struct safetensors_entry){name, bank_tensor(bank_of(adamw, i / tensors), tensor),
                                       tensor->rows, tensor->columns, tensor->vector};
    }
    return safetensors_write(path, entries, count, metadata, err);
}

static int write_state(const struct store *store, const struct adamw *adamw,
                       const struct progress *progress, struct error *err)
{
    char numbers[COUNT_OF(fields)][32];
    const char *metadata[2 * COUNT_OF(fields) + 3] = {"format_version", FORMAT_VERSION};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        snprintf(numbers[i], sizeof numbers[i], "%.17g",
                 *(const double *)((const char *)progress + fields[i].offset));
        metadata[2 * i + 2] = fields[i].name;
        metadata[2 * i + 3] = numbers[i];
    }
    return write_banks(store->state, adamw, BANKS, metadata, err);
}

int store_save(const struct store *store, const struct model_spec *spec, const struct adamw *adamw,
               const struct progress *progress, struct error *err)
{
    char path[PATH_MAX];
    TRY(config_write(store->inner, spec, err));
    TRY(write_state(store, adamw, progress, err));
    TRY(path_format(path, err, "%s/tokenizer.json", store->folder));
    TRY(copy_tokenizer(path, store->tokenizer, err));
    TRY(config_write(store->folder, spec, err));
    TRY(path_format(path, err, "%s/" WEIGHTS_FILE, store->folder));
    return write_banks(path, adamw, 1, NULL, err);
}

int store_read_progress(struct progress *progress, const struct store *store, struct error *err)
{
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    TRY(safetensors_open(&file, store->state, err));
    const char *version = safetensors_metadata(file, "format_version") ?: "missing";
    if (strcmp(version, FORMAT_VERSION) != 0)
        return error_set(err, -ENOTSUP,
                         "%s: format_version is %.20s, but this catd reads version %s",
                         store->state, version, FORMAT_VERSION);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *text = safetensors_metadata(file, fields[i].name) ?: "";
        char *end;
        double value = strtod(text, &end);
        if (end == text || *end || !(value >= 0 && value < 0x1p53))
            return error_set(err, -EINVAL, "%s: %s is damaged", store->state, fields[i].name);
        *(double *)((char *)progress + fields[i].offset) = value;
    }
    return 0;
}

int store_read_banks(const struct adamw *adamw, const struct store *store, struct error *err)
{
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    TRY(safetensors_open(&file, store->state, err));
    for (int bank = 0; bank < BANKS; bank++)
        for (int i = 0; i < adamw->weights->tensor_count; i++) {
            const struct stored_weight *tensor = &adamw->weights->tensors[i];
            char name[NAME_SIZE];
            snprintf(name, sizeof name, "%s%s", bank_prefixes[bank], tensor->name);
            int status = safetensors_read(bank_tensor(bank_of(adamw, bank), tensor), file, name,
                                          tensor->rows, tensor->columns, err);
            if (status < 0)
                return error_wrap(err, status, "%s", store->state);
        }
    return 0;
}
