/* Brings files of one commit of a repository into a folder, under that folder's lock.
 *
 * A file grows as .HASH.part, and takes its name only once it has the hub's hash. The folder counts
 * only once a manifest lists its files, and the manifest is written last. So a process may die at
 * any moment, and the next one carries on. */
#pragma once

#include "engine/base/file.h"
#include "engine/base/json_file.h"
#include "engine/hub/remote.h"

struct download {
    /* The caller's; the rest starts as zero. */
    const char *repository;
    char folder[PATH_MAX], manifest[PATH_MAX];
    const struct reporter *reporter;

    FILE *lock;
    struct remote *remote;
    char commit[SHA256_DIGITS + 1];
    json_t *sizes; /* of the files so far, by name */
};

/* Whether the manifest is there, and every file that it lists. Needs no lock and no network. */
bool download_is_whole(const struct download *download);

/* Waits for the lock. */
int download_begin(struct download *download, struct error *err);

/* Returns 1, or 0 if the file is optional and the repository does not have it. -ESTALE means that
 * the repository has changed: call download_restart() and ask for every file again. */
int download_file(struct download *download, const char *name, bool optional, struct error *err);
void download_restart(struct download *download);

int download_finish(struct download *download, struct error *err);

void download_release(struct download *download);
#define download_release_at_exit download_release
