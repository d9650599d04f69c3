/* Requests to the Hugging Face hub, or to the mirror that $HF_ENDPOINT names. A failure that
 * another try may cure is -EAGAIN, a hub that cannot be reached -ENETUNREACH. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"
#include "engine/base/reporter.h"
#include "engine/checkpoint/digest.h"

#include <stdint.h>

struct remote;

struct remote_file {
    const char *name;
    int64_t size;
    char hash[SHA256_DIGITS + 1]; /* a SHA-256 or, for a small file, Git's SHA-1 */
    char commit[SHA256_DIGITS + 1];
};

int remote_open(struct remote **remote, const char *repository, const struct reporter *reporter,
                struct error *err);
void remote_close(struct remote *remote);
DEFINE_CLEANUP(struct remote *, remote_close)

/* What the main branch has under `name`, which must outlive `file`. -ENOENT if nothing. */
int remote_describe(struct remote_file *file, struct remote *remote, const char *name,
                    struct error *err);

/* Appends to `fd`, which holds `have` bytes, and never past the file's size. A server that cannot
 * resume gives -ESPIPE. */
int remote_append(int fd, int64_t have, struct remote *remote, const struct remote_file *file,
                  struct error *err);

/* A variable of the environment; NULL if it is unset or empty. */
static inline const char *environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
