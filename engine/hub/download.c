#include "engine/hub/download.h"

#include "engine/hub/hf_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum { FORMAT_VERSION = 1, MANIFEST_LIMIT = 1 << 20, TRIES = 4, PAUSE_MS = 100 };

DEFINE_CLEANUP(FILE *, fclose)
DEFINE_CLEANUP(DIR *, closedir)

static int64_t size_of(int fd)
{
    struct stat about;
    return fstat(fd, &about) < 0 ? -1 : about.st_size;
}

bool download_is_whole(const struct download *download)
{
    CLEANUP(json_decref) json_t *manifest = NULL;
    struct error ignored;
    if (json_file_load(&manifest, download->manifest, MANIFEST_LIMIT, &ignored) < 0 ||
        json_number_value(json_object_get(manifest, "format_version")) != FORMAT_VERSION)
        return false;
    const char *name;
    json_t *size, *sizes = json_object_get(manifest, "sizes");
    json_object_foreach (sizes, name, size) {
        char path[PATH_MAX];
        struct stat about;
        if (path_format(path, &ignored, "%s/%s", download->folder, name) < 0 ||
            stat(path, &about) < 0 || (double)about.st_size != json_number_value(size))
            return false;
    }
    return json_object_size(sizes) > 0;
}

/* Polls, so that the reporter can tell a user or a service manager that the wait goes on. */
static int take_lock(struct download *download, struct error *err)
{
    static const char task[] = "waiting for another process's download";
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/.lock", download->folder));
    TRY(file_make_parents(path, err));
    download->lock = fopen(path, "ae");
    if (!download->lock)
        return error_errno(err, "%s", path);
    bool waited = false;
    for (; flock(fileno(download->lock), LOCK_EX | LOCK_NB) < 0; waited = true) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "%s", path);
        report_progress(download->reporter, task, 0, 1);
        uv_sleep(PAUSE_MS);
    }
    if (waited)
        report_progress(download->reporter, task, 1, 1);
    return 0;
}

int download_begin(struct download *download, struct error *err)
{
    download->sizes = json_object();
    if (!download->sizes)
        return error_memory(err);
    TRY(remote_open(&download->remote, download->repository, download->reporter, err));
    return take_lock(download, err);
}

/* -ESTALE if the contents are not the hub's. */
static int verify(int fd, const struct remote_file *file, struct error *err)
{
    char hash[SHA256_DIGITS + 1] = "";
    if (size_of(fd) == file->size)
        TRY(strlen(file->hash) == SHA256_DIGITS ? digest_file(hash, fd, NULL, err)
                                                : digest_git_blob(hash, fd, err));
    if (strcmp(hash, file->hash) != 0)
        return error_set(err, -ESTALE, "its hash is %s, but the hub says %s", hash, file->hash);
    return 0;
}

static bool holds(const char *path, const struct remote_file *file)
{
    CLEANUP(fclose) FILE *stream = fopen(path, "rbe");
    struct error ignored;
    return stream && verify(fileno(stream), file, &ignored) == 0;
}

/* Whether to try again after `status`, having paused for longer each time. */
static bool retries(int status, int *failures)
{
    if (status != -EAGAIN || ++*failures >= TRIES)
        return false;
    uv_sleep(PAUSE_MS << 2 * (*failures - 1));
    return true;
}

/* A connection that brought new bytes before it broke does not count as a failure. */
static int complete(int fd, struct download *download, const struct remote_file *file,
                    struct error *err)
{
    int64_t furthest = size_of(fd);
    for (int failures = 0;;) {
        int64_t have = size_of(fd);
        int status = have < file->size ? remote_append(fd, have, download->remote, file, err) : 0;
        if (status == -ESPIPE && ftruncate(fd, 0) == 0)
            status = remote_append(fd, 0, download->remote, file, err);
        if (size_of(fd) > furthest) {
            furthest = size_of(fd);
            failures = 0;
        }
        if (!retries(status, &failures))
            return status;
    }
}

static int fetch(const char *path, const char *part, struct download *download,
                 const struct remote_file *file, struct error *err)
{
    CLEANUP(fclose) FILE *stream = fopen(part, "a+be");
    if (!stream)
        return error_errno(err, "%s", part);
    int fd = fileno(stream), status = complete(fd, download, file, err);
    if (status == 0)
        status = verify(fd, file, err);
    if (status == -ESTALE)
        unlink(part);
    if (status == 0 && (fsync(fd) < 0 || rename(part, path) < 0))
        return error_errno(err, "%s", path);
    return status;
}

/* A copy out of Hugging Face's cache is checked and resumed like any download, so it may fail. */
static int obtain(const char *path, struct download *download, const struct remote_file *file,
                  struct error *err)
{
    if (holds(path, file))
        return 0;
    unlink(path);
    char part[PATH_MAX], blob[PATH_MAX];
    TRY(path_format(part, err, "%s/.%s.part", download->folder, file->hash));
    if (hf_cache_blob(blob, download->repository, file->hash) && holds(blob, file)) {
        if (linkat(AT_FDCWD, blob, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0)
            return 0;
        uv_fs_t copy;
        uv_fs_copyfile(NULL, &copy, blob, part, UV_FS_COPYFILE_FICLONE, NULL);
        uv_fs_req_cleanup(&copy);
        chmod(part, 0644); /* it has the blob's mode, which may be read-only */
    }
    return fetch(path, part, download, file, err);
}

static int add_file(struct download *download, const char *name, bool optional, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/%s", download->folder, name));
    struct remote_file file;
    int status, failures = 0;
    do
        status = remote_describe(&file, download->remote, name, err);
    while (retries(status, &failures));
    /* A file that an earlier, broken-off download took from another commit must not stay. */
    if (status == -ENOENT && optional)
        return unlink(path) < 0 && errno != ENOENT ? error_errno(err, "%s", path) : 0;
    TRY(status);
    if (*download->commit && strcmp(download->commit, file.commit) != 0)
        return error_set(err, -ESTALE, "the repository keeps changing during the download");
    memcpy(download->commit, file.commit, sizeof file.commit);
    unlink(download->manifest);
    TRY(obtain(path, download, &file, err));
    if (json_object_set_new(download->sizes, name, json_integer(file.size)))
        return error_memory(err);
    return 1;
}

int download_file(struct download *download, const char *name, bool optional, struct error *err)
{
    int status = add_file(download, name, optional, err);
    return status < 0 ? error_wrap(err, status, "%s: %s", download->repository, name) : status;
}

void download_restart(struct download *download)
{
    *download->commit = '\0';
    json_object_clear(download->sizes);
}

/* Removes what other commits left, and makes the files' names durable before the manifest's. */
static int settle_folder(const char *folder, struct error *err)
{
    CLEANUP(closedir) DIR *listing = opendir(folder);
    if (!listing)
        return error_errno(err, "%s", folder);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (fnmatch(".*.part", entry->d_name, 0) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    return fsync(dirfd(listing)) < 0 ? error_errno(err, "%s", folder) : 0;
}

int download_finish(struct download *download, struct error *err)
{
    TRY(settle_folder(download->folder, err));
    CLEANUP(json_decref)
    json_t *manifest = json_pack("{si ss sO}", "format_version", FORMAT_VERSION, "commit",
                                 download->commit, "sizes", download->sizes);
    return json_file_save(download->manifest, manifest, err);
}

void download_release(struct download *download)
{
    if (download->lock)
        fclose(download->lock);
    remote_close(download->remote);
    json_decref(download->sizes);
}
