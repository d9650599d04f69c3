/* Offsets within the records are those of PKWARE's APPNOTE, section 4.3. */
#include "engine/checkpoint/zip.h"

#include <string.h>

enum {
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    CENTRAL_BYTES = 46,
    LOCAL_BYTES = 30,
    ZIP64_FIELD = 1,
    DIRECTORY_LIMIT = 16 << 20,
};

struct directory {
    uint64_t count, size, offset;
};

static int damaged(struct error *err)
{
    return error_set(err, -EINVAL, "the zip directory is damaged");
}

/* PyTorch writes no comment, so the end record closes the file. */
static int find_directory(struct directory *directory, const struct tensor_file *file,
                          struct error *err)
{
    unsigned char tail[LOCATOR_BYTES + END_BYTES], end64[END64_BYTES];
    const unsigned char *end = tail + LOCATOR_BYTES;
    TRY(read_at(tail, file->fd, MAX(0, file->size - (int64_t)sizeof tail), sizeof tail, err));
    if (memcmp(end, "PK\5\6", 4) != 0)
        return error_set(err, -EINVAL, "the file is cut short: it has no zip directory");
    *directory = (struct directory){little_endian(end + 10, 2), little_endian(end + 12, 4),
                                    little_endian(end + 16, 4)};
    if (memcmp(tail, "PK\6\7", 4) != 0)
        return 0;
    uint64_t offset = little_endian(tail + 8, 8);
    if (offset > (uint64_t)file->size)
        return damaged(err);
    TRY(read_at(end64, file->fd, (int64_t)offset, sizeof end64, err));
    *directory = (struct directory){little_endian(end64 + 32, 8), little_endian(end64 + 40, 8),
                                    little_endian(end64 + 48, 8)};
    return memcmp(end64, "PK\6\6", 4) != 0 ? damaged(err) : 0;
}

/* Each of the three values that did not fit in 32 bits stands, in order, in the zip64 field. */
static void widen(uint64_t values[3], const unsigned char *extra, size_t size)
{
    while (size >= 4) {
        size_t length = MIN(little_endian(extra + 2, 2), size - 4), used = 0;
        for (int i = 0; i < 3 && little_endian(extra, 2) == ZIP64_FIELD; i++) {
            if (values[i] == UINT32_MAX && used + 8 <= length) {
                values[i] = little_endian(extra + 4 + used, 8);
                used += 8;
            }
        }
        extra += 4 + length;
        size -= 4 + length;
    }
}

/* Returns the record's size, or 0 if it is damaged. */
static size_t parse_entry(struct zip_entry *entry, const unsigned char *record, size_t room)
{
    if (room < CENTRAL_BYTES || memcmp(record, "PK\1\2", 4) != 0)
        return 0;
    size_t name_size = little_endian(record + 28, 2), extra_size = little_endian(record + 30, 2);
    size_t size = CENTRAL_BYTES + name_size + extra_size + little_endian(record + 32, 2);
    if (size > room)
        return 0;
    uint64_t values[3] = {little_endian(record + 24, 4), little_endian(record + 20, 4),
                          little_endian(record + 42, 4)};
    widen(values, record + CENTRAL_BYTES + name_size, extra_size);
    const char *name = (const char *)record + CENTRAL_BYTES, *slash = memchr(name, '/', name_size);
    size_t folder = slash ? (size_t)(slash + 1 - name) : 0;
    *entry = (struct zip_entry){
        .name = name + folder,
        .name_size = name_size - folder,
        .size = values[0],
        .header_offset = values[2],
        .compressed = little_endian(record + 10, 2) != 0 || values[0] != values[1],
    };
    return size;
}

static int compare_names(const void *a, const void *b)
{
    const struct zip_entry *x = a, *y = b;
    if (x->name_size != y->name_size)
        return x->name_size < y->name_size ? -1 : 1;
    return memcmp(x->name, y->name, x->name_size);
}

int zip_open(struct zip *zip, const struct tensor_file *file, struct error *err)
{
    struct directory directory;
    TRY(find_directory(&directory, file, err));
    if (directory.size > DIRECTORY_LIMIT || directory.offset > (uint64_t)file->size ||
        directory.count == 0 || directory.count > directory.size / CENTRAL_BYTES)
        return damaged(err);
    zip->file = *file;
    zip->directory = malloc(directory.size);
    zip->entries = calloc(directory.count, sizeof *zip->entries);
    if (!zip->directory || !zip->entries)
        return error_memory(err);
    TRY(read_at(zip->directory, file->fd, (int64_t)directory.offset, directory.size, err));
    for (size_t used = 0; zip->count < directory.count; zip->count++) {
        size_t size =
            parse_entry(&zip->entries[zip->count], zip->directory + used, directory.size - used);
        if (!size)
            return damaged(err);
        used += size;
    }
    qsort(zip->entries, zip->count, sizeof *zip->entries, compare_names);
    return 0;
}

void zip_release(struct zip *zip)
{
    free(zip->directory);
    free(zip->entries);
}

int zip_locate(int64_t *offset, int64_t *size, const struct zip *zip, const char *name,
               struct error *err)
{
    struct zip_entry key = {.name = name, .name_size = strlen(name)};
    const struct zip_entry *entry =
        bsearch(&key, zip->entries, zip->count, sizeof key, compare_names);
    if (!entry)
        return error_set(err, -ENOENT, "the zip has no entry %s", name);
    if (entry->compressed)
        return error_set(err, -EINVAL, "zip entry %s is compressed; torch.save's are not", name);
    if (entry->header_offset > (uint64_t)zip->file.size || entry->size > (uint64_t)zip->file.size)
        return damaged(err);
    /* The local header's extra field, which PyTorch pads, is not the directory's. */
    unsigned char local[LOCAL_BYTES];
    TRY(read_at(local, zip->file.fd, (int64_t)entry->header_offset, sizeof local, err));
    *offset = (int64_t)(entry->header_offset + LOCAL_BYTES + little_endian(local + 26, 2) +
                        little_endian(local + 28, 2));
    *size = (int64_t)entry->size;
    return memcmp(local, "PK\3\4", 4) != 0 || *offset + *size > zip->file.size ? damaged(err) : 0;
}
