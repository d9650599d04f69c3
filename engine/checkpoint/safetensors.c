/* The format: the header's size in 8 bytes; the header, a JSON object that gives each tensor's
 * type, shape and range of bytes; then those bytes. */
#include "engine/checkpoint/safetensors.h"

#include "engine/base/file.h"
#include "engine/checkpoint/tensor_set.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { HEADER_LIMIT = 8 << 20, SIZE_BYTES = 8 };

static const char METADATA[] = "__metadata__";

struct safetensors {
    struct tensor_set set;
};

static int parse_type(struct tensor *tensor, const json_t *entry, struct error *err)
{
    static const char *const names[] = {
        [TENSOR_F32] = "F32", [TENSOR_F16] = "F16", [TENSOR_BF16] = "BF16", [TENSOR_I32] = "I32"};
    const char *name = json_string_value(json_object_get(entry, "dtype"));
    if (!name)
        return error_set(err, -EINVAL, "no dtype");
    for (size_t type = 0; type < COUNT_OF(names); type++) {
        tensor->type = type;
        if (!strcmp(name, names[type]))
            return 0;
    }
    return error_set(err, -EINVAL, "dtype %.20s is not supported: use F32, F16 or BF16", name);
}

static int parse_shape(struct tensor *tensor, const json_t *shape, struct error *err)
{
    int64_t rows = 1, columns = 1;
    bool valid = json_is_array(shape);
    for (size_t i = 0; valid && i < json_array_size(shape); i++) {
        rows *= columns;
        valid =
            rows <= INT_MAX && json_whole_number(&columns, json_array_get(shape, i), 0, INT_MAX);
    }
    if (!valid)
        return error_set(err, -EINVAL, "the shape is missing or impossible");
    tensor->rows = (int)rows;
    tensor->columns = (int)columns;
    tensor->row_stride = columns;
    tensor->column_stride = 1;
    return 0;
}

/* `tensor->offset` comes in as the start of the data. */
static int parse_entry(struct tensor *tensor, const json_t *entry, int64_t file_size,
                       struct error *err)
{
    TRY(parse_type(tensor, entry, err));
    TRY(parse_shape(tensor, json_object_get(entry, "shape"), err));
    const json_t *range = json_object_get(entry, "data_offsets");
    int64_t start, end;
    if (!json_whole_number(&start, json_array_get(range, 0), 0, INT64_MAX) ||
        !json_whole_number(&end, json_array_get(range, 1), start, INT64_MAX))
        return error_set(err, -EINVAL, "data_offsets is missing or impossible");
    uint64_t bytes = (uint64_t)tensor->rows * tensor->columns * tensor_element_size(tensor->type);
    if (bytes != (uint64_t)(end - start))
        return error_set(err, -EINVAL, "its shape takes %" PRIu64 " bytes, but it has %" PRId64,
                         bytes, end - start);
    if (tensor->offset + end > file_size)
        return error_set(err, -EINVAL, "the file is cut short: %" PRId64 " bytes of %" PRId64,
                         file_size, tensor->offset + end);
    tensor->offset += start;
    return 0;
}

static int read_header(json_t **header, int64_t *data_start, const struct tensor_file *file,
                       struct error *err)
{
    uint64_t size;
    TRY(read_at(&size, file->fd, 0, SIZE_BYTES, err));
    if (size == 0 || size > HEADER_LIMIT)
        return error_set(err, -EINVAL, "a header of %" PRIu64 " bytes; the limit is %d", size,
                         HEADER_LIMIT);
    CLEANUP(free) char *text = malloc(size);
    if (!text)
        return error_memory(err);
    TRY(read_at(text, file->fd, SIZE_BYTES, size, err));
    *data_start = SIZE_BYTES + (int64_t)size;
    int status = json_file_parse(header, text, size, err);
    return status < 0 ? error_wrap(err, status, "header") : 0;
}

static int compare_offsets(const void *a, const void *b)
{
    const struct tensor *x = a, *y = b;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

/* The format has the tensors tile the data, so a gap or an overlap is damage. */
static int check_tiling(struct tensor *tensors, int count, int64_t position, int64_t file_size,
                        struct error *err)
{
    qsort(tensors, count, sizeof *tensors, compare_offsets);
    for (const struct tensor *t = tensors; t < tensors + count; t++) {
        int64_t bytes = (int64_t)t->rows * t->columns * tensor_element_size(t->type);
        if (bytes && t->offset != position)
            return error_set(err, -EINVAL, "tensor %s overlaps another or leaves a gap", t->name);
        position += bytes;
    }
    if (position != file_size)
        return error_set(err, -EINVAL, "%" PRId64 " stray bytes follow the tensors",
                         file_size - position);
    return 0;
}

int safetensors_list(struct tensor_set *set, const struct tensor_file *file, struct error *err)
{
    CLEANUP(json_decref) json_t *header = NULL;
    int64_t data_start;
    TRY(read_header(&header, &data_start, file, err));
    json_decref(set->metadata);
    set->metadata = json_incref(json_object_get(header, METADATA));
    json_object_del(header, METADATA);
    int first = set->count;
    const char *name;
    json_t *entry;
    json_object_foreach (header, name, entry) {
        struct tensor tensor = {.name = name, .fd = file->fd, .offset = data_start};
        int status = parse_entry(&tensor, entry, file->size, err);
        if (status == 0)
            status = tensor_set_add(set, tensor, strlen(name), err);
        if (status < 0)
            return error_wrap(err, status, "tensor %.100s", name);
    }
    if (set->count == first)
        return 0;
    return check_tiling(set->tensors + first, set->count - first, data_start, file->size, err);
}

int safetensors_open(struct safetensors **file, const char *path, struct error *err)
{
    CLEANUP(safetensors_close) struct safetensors *opened = calloc(1, sizeof *opened);
    if (!opened)
        return error_memory(err);
    TRY(tensor_set_load(&opened->set, path, err));
    *file = TAKE(opened);
    return 0;
}

void safetensors_close(struct safetensors *file)
{
    if (file)
        tensor_set_release(&file->set);
    free(file);
}

const struct tensor *safetensors_tensor(const struct safetensors *file, const char *name)
{
    return tensor_set_find(&file->set, name);
}

const char *safetensors_metadata(const struct safetensors *file, const char *key)
{
    return json_string_value(json_object_get(file->set.metadata, key));
}

int safetensors_read(float *out, const struct safetensors *file, const char *name, int rows,
                     int columns, struct error *err)
{
    const struct tensor *tensor;
    TRY(tensor_set_require(&tensor, &file->set, name, rows, columns, err));
    return tensor_read(out, tensor, 0, rows, err);
}

static size_t entry_bytes(const struct safetensors_entry *entry)
{
    return (size_t)entry->rows * entry->columns * sizeof(float);
}

static int describe_entry(json_t *header, const struct safetensors_entry *entry, json_int_t start,
                          struct error *err)
{
    for (size_t i = 0; i < entry_bytes(entry) / sizeof(float); i++)
        if (!isfinite(entry->values[i]))
            return error_set(err, -EINVAL, "tensor %s holds a value that is not finite",
                             entry->name);
    if (json_object_get(header, entry->name))
        return error_set(err, -EINVAL, "tensor %s is given twice", entry->name);
    json_t *shape = entry->vector ? json_pack("[i]", entry->columns)
                                  : json_pack("[ii]", entry->rows, entry->columns);
    json_t *description = json_pack("{ss so s[II]}", "dtype", "F32", "shape", shape, "data_offsets",
                                    start, start + (json_int_t)entry_bytes(entry));
    return json_object_set_new(header, entry->name, description) ? error_memory(err) : 0;
}

static int format_header(char **text, const struct safetensors_entry *entries, int count,
                         const char *const *metadata, struct error *err)
{
    /* transformers refuses a file whose metadata names no format. */
    CLEANUP(json_decref) json_t *header = json_pack("{s{ss}}", METADATA, "format", "pt");
    if (!header)
        return error_memory(err);
    for (; metadata && *metadata; metadata += 2)
        if (json_object_set_new(json_object_get(header, METADATA), metadata[0],
                                json_string(metadata[1])))
            return error_set(err, -EINVAL, "metadata %s is not UTF-8, or memory ran out",
                             *metadata);
    json_int_t start = 0;
    for (int i = 0; i < count; i++) {
        TRY(describe_entry(header, &entries[i], start, err));
        start += (json_int_t)entry_bytes(&entries[i]);
    }
    *text = json_dumps(header, JSON_COMPACT);
    return *text ? 0 : error_memory(err);
}

int safetensors_write(const char *path, const struct safetensors_entry *entries, int count,
                      const char *const *metadata, struct error *err)
{
    CLEANUP(free) char *header = NULL;
    int status = format_header(&header, entries, count, metadata, err);
    if (status < 0)
        return error_wrap(err, status, "%s", path);
    CLEANUP(free) struct iovec *parts = calloc(count + 3, sizeof *parts);
    if (!parts)
        return error_memory(err);
    size_t size = strlen(header);
    uint64_t padded = ROUND_UP(size, SIZE_BYTES);
    parts[0] = (struct iovec){&padded, SIZE_BYTES};
    parts[1] = (struct iovec){header, size};
    parts[2] = (struct iovec){"       ", padded - size};
    for (int i = 0; i < count; i++)
        parts[i + 3] = (struct iovec){(void *)entries[i].values, entry_bytes(&entries[i])};
    return file_replace_parts(path, parts, count + 3, err);
}
