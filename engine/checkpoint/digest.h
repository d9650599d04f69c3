/* Hashes of files, in lower-case hex. */
#pragma once

#include "engine/base/error.h"

#include <stddef.h>

enum { SHA256_DIGITS = 64, SHA1_DIGITS = 40 };

int digest_bytes(char hash[SHA256_DIGITS + 1], const void *bytes, size_t size, struct error *err);

/* The SHA-256, remembered under `cache_folder` if that is not NULL and can be written. */
int digest_file(char hash[SHA256_DIGITS + 1], int fd, const char *cache_folder, struct error *err);

/* The SHA-1 by which Git names the file's contents. */
int digest_git_blob(char hash[SHA256_DIGITS + 1], int fd, struct error *err);
