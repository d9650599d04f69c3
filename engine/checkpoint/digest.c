#include "engine/checkpoint/digest.h"

#include "engine/base/file.h"
#include "engine/base/macros.h"
#include "engine/checkpoint/tensor.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { FORMAT_VERSION = 1, BLOCK_BYTES = 1 << 18 };

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

/* Hashes `prefix`, then the file's first `size` bytes. */
static int digest(char *hash, const EVP_MD *algorithm, const void *prefix, size_t prefix_size,
                  int fd, int64_t size, struct error *err)
{
    CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *state = EVP_MD_CTX_new();
    CLEANUP(free) char *block = malloc(BLOCK_BYTES);
    bool ok = state && block && EVP_DigestInit(state, algorithm) &&
              EVP_DigestUpdate(state, prefix, prefix_size);
    for (int64_t done = 0; ok && done < size; done += BLOCK_BYTES) {
        size_t bytes = MIN(size - done, BLOCK_BYTES);
        TRY(read_at(block, fd, done, bytes, err));
        ok = EVP_DigestUpdate(state, block, bytes);
    }
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned length;
    if (!ok || !EVP_DigestFinal(state, sum, &length))
        return error_memory(err);
    for (size_t i = 0; i < length; i++)
        snprintf(hash + 2 * i, 3, "%02x", sum[i]);
    return 0;
}

int digest_bytes(char hash[SHA256_DIGITS + 1], const void *bytes, size_t size, struct error *err)
{
    return digest(hash, EVP_sha256(), bytes, size, -1, 0, err);
}

int digest_git_blob(char hash[SHA256_DIGITS + 1], int fd, struct error *err)
{
    struct stat about;
    if (fstat(fd, &about) < 0)
        return error_errno(err, "cannot read");
    char header[32];
    int length = snprintf(header, sizeof header, "blob %jd", (intmax_t)about.st_size);
    return digest(hash, EVP_sha1(), header, length + 1, fd, about.st_size, err);
}

static bool recall(char *hash, const char *path, const char *stamp)
{
    CLEANUP(text_release) struct text_buffer note = {0};
    struct error ignored;
    size_t length = strlen(stamp);
    if (file_read(&note, path, 256, &ignored) < 0 || note.size != length + SHA256_DIGITS ||
        memcmp(note.data, stamp, length) != 0 ||
        strspn(note.data + length, "0123456789abcdef") != SHA256_DIGITS)
        return false;
    memcpy(hash, note.data + length, SHA256_DIGITS + 1);
    return true;
}

int digest_file(char hash[SHA256_DIGITS + 1], int fd, const char *cache_folder, struct error *err)
{
    struct stat about;
    if (fstat(fd, &about) < 0)
        return error_errno(err, "cannot read");
    /* The change time, unlike the modification time, survives `cp -p` over the file. */
    char path[PATH_MAX], stamp[96];
    snprintf(stamp, sizeof stamp, "%d %jd %jd.%09ld ", FORMAT_VERSION, (intmax_t)about.st_size,
             (intmax_t)about.st_ctim.tv_sec, about.st_ctim.tv_nsec);
    struct error ignored;
    bool remembers =
        cache_folder && path_format(path, &ignored, "%s/hashes/%jx-%jx", cache_folder,
                                    (uintmax_t)about.st_dev, (uintmax_t)about.st_ino) == 0;
    if (remembers && recall(hash, path, stamp))
        return 0;
    TRY(digest(hash, EVP_sha256(), "", 0, fd, about.st_size, err));
    struct iovec note[] = {{stamp, strlen(stamp)}, {hash, SHA256_DIGITS}};
    if (remembers)
        file_replace_parts(path, note, COUNT_OF(note), &ignored);
    return 0;
}
