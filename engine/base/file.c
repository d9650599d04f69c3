#include "engine/base/file.h"

#include "engine/base/macros.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

DEFINE_CLEANUP(FILE *, fclose)

int path_format(char path[PATH_MAX], struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (size < 0 || size >= PATH_MAX)
        return error_set(err, -ENAMETOOLONG, "%.80s...: the path is too long", path);
    return 0;
}

int file_read(struct text_buffer *contents, const char *path, size_t limit, struct error *err)
{
    CLEANUP(fclose) FILE *file = fopen(path, "rbe");
    if (!file)
        return error_errno(err, "%s", path);
    char block[1 << 16];
    size_t total = 0;
    do {
        size_t size = fread(block, 1, sizeof block, file);
        if (ferror(file))
            return error_errno(err, "%s", path);
        total += size;
        if (total > limit)
            return error_set(err, -EFBIG, "%s: larger than the limit of %zu bytes", path, limit);
        text_append(contents, block, size);
    } while (!feof(file));
    return contents->failed ? error_memory(err) : 0;
}

int file_make_parents(const char *path, struct error *err)
{
    char folder[PATH_MAX];
    TRY(path_format(folder, err, "%s", path));
    for (char *slash = strchr(folder, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (*folder && mkdir(folder, 0777) < 0 && errno != EEXIST)
            return error_errno(err, "%s", folder);
        *slash = '/';
    }
    return 0;
}

static bool write_durably(const char *path, const struct iovec *parts, int count)
{
    CLEANUP(fclose) FILE *file = fopen(path, "wbe");
    for (const struct iovec *part = parts; file && part < parts + count; part++)
        if (part->iov_len && fwrite(part->iov_base, part->iov_len, 1, file) != 1)
            return false;
    return file && !fflush(file) && !fsync(fileno(file));
}

int file_replace(const char *path, const void *bytes, size_t size, struct error *err)
{
    return file_replace_parts(path, &(struct iovec){(void *)bytes, size}, 1, err);
}

int file_replace_parts(const char *path, const struct iovec *parts, int count, struct error *err)
{
    char temporary[PATH_MAX];
    TRY(file_make_parents(path, err));
    /* A process id would not do: containers that share a folder have the same ones. */
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) < 0)
        return error_errno(err, "%s", path);
    TRY(path_format(temporary, err, "%s.%" PRIu64 ".tmp", path, unique));
    if (write_durably(temporary, parts, count) && rename(temporary, path) == 0)
        return 0;
    int status = error_errno(err, "%s", path);
    unlink(temporary);
    return status;
}
