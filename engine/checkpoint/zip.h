/* Where the entries of an uncompressed zip or zip64 file lie. Zip libraries copy or stream an
 * entry; tensors have to be read in place, from several threads. */
#pragma once

#include "engine/checkpoint/tensor_set.h"

struct zip_entry {
    const char *name; /* without the top folder, whose name PyTorch takes from the file's */
    size_t name_size;
    uint64_t header_offset, size;
    bool compressed;
};

/* Zero-initialise it. */
struct zip {
    struct tensor_file file;
    unsigned char *directory;
    struct zip_entry *entries;
    size_t count;
};

int zip_open(struct zip *zip, const struct tensor_file *file, struct error *err);
void zip_release(struct zip *zip);
#define zip_release_at_exit zip_release

/* The range lies within the file. An entry that is not there gives -ENOENT. */
int zip_locate(int64_t *offset, int64_t *size, const struct zip *zip, const char *name,
               struct error *err);

/* An unsigned little-endian integer of up to 8 bytes. */
static inline uint64_t little_endian(const unsigned char *bytes, size_t size)
{
    uint64_t value = 0;
    while (size--)
        value = value << 8 | bytes[size];
    return value;
}
