/* Tells a path from a name, and knows which files make a model. */
#include "engine/hub/hub.h"

#include "engine/checkpoint/config.h"
#include "engine/checkpoint/shards.h"
#include "engine/hub/demo.h"
#include "engine/hub/download.h"
#include "engine/hub/hf_cache.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PASSES = 3, NAME_LIMIT = 200 };

int hub_cache_folder(char folder[PATH_MAX], const char *chosen, struct error *err)
{
    static const char *const places[][2] = {
        {"CATD_CACHE", ""},
        {"CACHE_DIRECTORY", ""},
        {"XDG_CACHE_HOME", "/catd"},
        {"HOME", "/.cache/catd"},
    };
    if (chosen && *chosen)
        return path_format(folder, err, "%s", chosen);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (environment(places[i][0]))
            return path_format(folder, err, "%s%s", environment(places[i][0]), places[i][1]);
    return error_set(err, -ENOENT, "no cache folder: set CATD_CACHE or HOME");
}

static bool is_word(const char *text, size_t length)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return length > 0 && length <= NAME_LIMIT && strspn(text, allowed) == length && *text != '.';
}

/* OWNER/NAME, in characters that are safe in a path and in a URL. */
static bool is_repository(const char *text)
{
    const char *slash = strchr(text, '/');
    return slash && is_word(text, slash - text) && is_word(slash + 1, strlen(slash + 1));
}

static int download_weights(struct download *download, struct error *err)
{
    int found = download_file(download, WEIGHTS_FILE, true, err);
    if (found)
        return found;
    found = download_file(download, SHARD_INDEX_FILE, true, err);
    TRY(found);
    if (!found)
        return error_set(err, -ENOENT, "%s: has neither " WEIGHTS_FILE " nor " SHARD_INDEX_FILE,
                         download->repository);
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/" SHARD_INDEX_FILE, download->folder));
    CLEANUP(shards_release) struct shards shards = {0};
    TRY(shards_read(&shards, path, err));
    for (int i = 0; i < shards.count; i++)
        TRY(download_file(download, shards.names[i], false, err));
    return 0;
}

static int download_model(struct download *download, struct error *err)
{
    TRY(download_file(download, "config.json", false, err));
    TRY(download_file(download, "generation_config.json", true, err));
    /* A model that we cannot run is refused before its gigabytes. */
    struct model_spec spec;
    TRY(config_read(&spec, download->folder, err));
    TRY(download_file(download, "tokenizer.json", false, err));
    TRY(download_file(download, "tokenizer_config.json", true, err));
    TRY(download_file(download, "chat_template.jinja", true, err));
    return download_weights(download, err);
}

/* Gets one file, or the model if `file` is NULL. A later pass keeps every file that is still
 * right, so it costs little. */
static int make_whole(struct download *download, const char *file, struct error *err)
{
    if (download_is_whole(download))
        return 0;
    const char *offline = environment("HF_HUB_OFFLINE");
    if (offline && fnmatch("@(1|on|yes|true)", offline, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return error_set(err, -ENETUNREACH, "%s: not downloaded yet, and HF_HUB_OFFLINE is set",
                         download->repository);
    TRY(download_begin(download, err));
    if (download_is_whole(download)) /* by the process that held the lock */
        return 0;
    int status = -ESTALE;
    for (int pass = 0; pass < PASSES && status == -ESTALE; pass++) {
        download_restart(download);
        status = file ? download_file(download, file, false, err) : download_model(download, err);
    }
    return status < 0 ? status : download_finish(download, err);
}

static bool find_snapshot(char folder[PATH_MAX], const char *repository, const char *file)
{
    if (file)
        return hf_cache_snapshot(folder, repository, file);
    return hf_cache_snapshot(folder, repository, WEIGHTS_FILE) ||
           hf_cache_snapshot(folder, repository, SHARD_INDEX_FILE);
}

static int find(char path[PATH_MAX], const char *repository, const char *file,
                const char *cache_folder, const struct reporter *reporter, struct error *err)
{
    if (!is_repository(repository))
        return error_set(err, -EINVAL, "%.100s: a Hugging Face name is OWNER/NAME", repository);
    CLEANUP(download_release)
    struct download download = {.repository = repository, .reporter = reporter};
    TRY(path_format(download.folder, err, "%s/%s/%s", cache_folder, file ? "files" : "models",
                    repository));
    TRY(path_format(download.manifest, err, "%s/.%s.manifest", download.folder, file ?: "model"));
    int status = make_whole(&download, file, err);
    bool unreachable = status == -ENETUNREACH || status == -EAGAIN;
    if (unreachable && find_snapshot(download.folder, repository, file)) {
        error_prefix(err, "using the copy in the Hugging Face cache");
        report_warning(reporter, err->message);
    } else if (status < 0) {
        return status;
    }
    return path_format(path, err, "%s%s%s", download.folder, file ? "/" : "", file ?: "");
}

int hub_find_file(char path[PATH_MAX], const char *repository, const char *file,
                  const char *cache_folder, const struct reporter *reporter, struct error *err)
{
    if (!is_word(file, strlen(file)))
        return error_set(err, -EINVAL, "%.100s: not a file at the top of a repository", file);
    return find(path, repository, file, cache_folder, reporter, err);
}

/* `address` is OWNER/NAME, then nothing, /tree/main, /blob/main/FILE or /resolve/main/FILE. */
static int find_by_address(char path[PATH_MAX], const char *address, const char *cache_folder,
                           const struct reporter *reporter, struct error *err)
{
    char repository[PATH_MAX];
    TRY(path_format(repository, err, "%.*s", (int)strcspn(address, "?#"), address));
    char *slash = strchr(repository, '/'), *rest = slash ? strchr(slash + 1, '/') : NULL;
    if (rest)
        *rest++ = '\0';
    if (!rest || fnmatch("?(tree/main?(/))", rest, FNM_EXTMATCH) == 0)
        return find(path, repository, NULL, cache_folder, reporter, err);
    if (fnmatch("@(blob|resolve)/main/*", rest, FNM_EXTMATCH | FNM_PATHNAME) != 0)
        return error_set(err, -EINVAL,
                         "%.200s: not a repository's main branch or a file at its top", address);
    return hub_find_file(path, repository, strrchr(rest, '/') + 1, cache_folder, reporter, err);
}

/* runs/cat and runs/cat.pt have the form of a name too. A mistyped path is not sent anywhere. */
static bool looks_like_path(const char *model)
{
    char first[NAME_LIMIT + 1];
    struct stat about;
    snprintf(first, sizeof first, "%.*s", (int)strcspn(model, "/"), model);
    return fnmatch("*.@(pt|pth|bin|safetensors|gguf)", model, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
           (stat(first, &about) == 0 && S_ISDIR(about.st_mode));
}

int hub_find_model(char path[PATH_MAX], const char *model, const char *cache_folder,
                   const struct reporter *reporter, struct error *err)
{
    static const char site[] = "https://huggingface.co/";
    if (!strncasecmp(model, site, strlen(site)))
        return find_by_address(path, model + strlen(site), cache_folder, reporter, err);
    /* A model of the user's own by that name comes first; any other folder so named does not. */
    if (!strcasecmp(model, DEMO_MODEL) && access(DEMO_MODEL "/tokenizer.json", F_OK) < 0)
        return demo_find(path, err);
    struct stat about;
    if (stat(model, &about) == 0)
        return path_format(path, err, "%s", model);
    bool missing = errno == ENOENT;
    if (!is_repository(model) && (!missing || strchr(model, '/')))
        return error_errno(err, "%.300s", model);
    if (!is_repository(model))
        return error_set(err, -ENOENT,
                         "%.300s: no such file or folder; a Hugging Face name is OWNER/NAME",
                         model);
    if (looks_like_path(model))
        return error_set(
            err, -ENOENT,
            "%s: no such file or folder; if it is a Hugging Face name, put %s before it", model,
            site);
    return find(path, model, NULL, cache_folder, reporter, err);
}
