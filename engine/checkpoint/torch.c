/* A torch.save file is a zip. Its data.pkl describes each tensor as a view (offset, shape, strides)
 * of a storage, whose bytes are the entry data/KEY. */
#include "engine/checkpoint/pickle.h"
#include "engine/checkpoint/zip.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* The arguments of _rebuild_tensor_v2, and the items of a storage's persistent id. */
enum { VIEW_STORAGE, VIEW_OFFSET, VIEW_SHAPE, VIEW_STRIDES };
enum { STORAGE_CLASS = 1, STORAGE_KEY };

static bool size_item(int64_t *size, const struct pickle_value *tuple, size_t index, int64_t limit)
{
    const struct pickle_value *item = pickle_item(tuple, index, PICKLE_INTEGER);
    *size = item ? item->number : -1;
    return *size >= 0 && *size <= limit;
}

static int locate_storage(struct tensor *tensor, int64_t *elements, const struct pickle_value *view,
                          const struct zip *zip, struct error *err)
{
    const struct pickle_value *storage = pickle_item(view, VIEW_STORAGE, PICKLE_STORAGE);
    const struct pickle_value *class = pickle_item(storage, STORAGE_CLASS, PICKLE_STORAGE_CLASS);
    const struct pickle_value *key = pickle_item(storage, STORAGE_KEY, PICKLE_TEXT);
    if (!class || !key || key->size > 32)
        return error_set(err, -EINVAL, "its storage is damaged");
    char entry[64];
    snprintf(entry, sizeof entry, "data/%.*s", (int)key->size, key->text);
    int64_t bytes;
    if (zip_locate(&tensor->offset, &bytes, zip, entry, err) < 0)
        return -EINVAL;
    tensor->type = class->number;
    *elements = bytes / tensor_element_size(tensor->type);
    return 0;
}

static int parse_view(struct tensor *tensor, const struct pickle_value *view, int64_t elements,
                      struct error *err)
{
    const struct pickle_value *shape = pickle_item(view, VIEW_SHAPE, PICKLE_TUPLE);
    const struct pickle_value *steps = pickle_item(view, VIEW_STRIDES, PICKLE_TUPLE);
    if (!shape || shape->size > 2)
        return error_set(err, -EINVAL, "neither a vector nor a matrix");
    int64_t start, sizes[2] = {1, 1}, strides[2] = {1, 1};
    bool valid = size_item(&start, view, VIEW_OFFSET, elements);
    for (size_t i = 0, axis = 2 - shape->size; valid && axis < 2; i++, axis++)
        valid = size_item(&sizes[axis], shape, i, INT_MAX) && sizes[axis] > 0 &&
                size_item(&strides[axis], steps, i, INT_MAX) && strides[axis] > 0;
    /* A view larger than its storage would let a small file ask for any amount of memory. */
    if (!valid || sizes[0] * sizes[1] > elements ||
        (sizes[0] - 1) * strides[0] + (sizes[1] - 1) * strides[1] >= elements - start)
        return error_set(err, -EINVAL, "its offset, shape and strides do not fit its storage");
    tensor->offset += start * tensor_element_size(tensor->type);
    tensor->rows = (int)sizes[0];
    tensor->columns = (int)sizes[1];
    tensor->column_stride = sizes[1] > 1 ? strides[1] : 1;
    tensor->row_stride = sizes[0] > 1 ? strides[0] : sizes[1] * tensor->column_stride;
    return 0;
}

/* DistributedDataParallel and torch.compile each wrap a model, and so prefix its keys. */
static size_t wrapper_prefix(const char *name, size_t size)
{
    static const char *const prefixes[] = {"_orig_mod.", "module.", "_orig_mod."};
    size_t skipped = 0;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        size_t length = strlen(prefixes[i]);
        if (size - skipped > length && !memcmp(name + skipped, prefixes[i], length))
            skipped += length;
    }
    return skipped;
}

static int add_tensor(struct tensor_set *set, const struct pickle_pair *pair, const struct zip *zip,
                      struct error *err)
{
    if (pair->value->kind != PICKLE_TENSOR)
        return error_set(err, -EINVAL, "not a tensor; save the model's state dict alone");
    size_t skipped = wrapper_prefix(pair->key->text, pair->key->size);
    struct tensor tensor = {.name = pair->key->text + skipped, .fd = zip->file.fd};
    int64_t elements;
    TRY(locate_storage(&tensor, &elements, pair->value, zip, err));
    TRY(parse_view(&tensor, pair->value, elements, err));
    return tensor_set_add(set, tensor, pair->key->size - skipped, err);
}

static int add_tensors(struct tensor_set *set, const struct pickle *pickle, const struct zip *zip,
                       struct error *err)
{
    if (pickle->root->kind != PICKLE_DICT)
        return error_set(err, -EINVAL, "not a state dict");
    for (size_t i = 0; i < pickle->pair_count; i++) {
        const struct pickle_pair *pair = &pickle->pairs[i];
        if (pair->dict != pickle->root)
            continue;
        if (pair->key->kind != PICKLE_TEXT)
            return error_set(err, -EINVAL, "not a state dict: a key is not a string");
        int status = add_tensor(set, pair, zip, err);
        if (status < 0)
            return error_wrap(err, status, "key %.*s", (int)MIN(pair->key->size, 100),
                              pair->key->text);
    }
    return 0;
}

/* Files from before PyTorch 2.1 have no such entry, and are little-endian. */
static int check_byte_order(const struct zip *zip, struct error *err)
{
    int64_t offset, size;
    int status = zip_locate(&offset, &size, zip, "byteorder", err);
    if (status < 0)
        return status == -ENOENT ? 0 : status;
    char order[6];
    TRY(read_at(order, zip->file.fd, offset, sizeof order, err));
    if (memcmp(order, "little", sizeof order) != 0)
        return error_set(err, -EINVAL, "only a little-endian byteorder is supported");
    return 0;
}

int torch_list(struct tensor_set *set, const struct tensor_file *file, struct error *err)
{
    set->pickled = true;
    CLEANUP(zip_release) struct zip zip = {0};
    TRY(zip_open(&zip, file, err));
    TRY(check_byte_order(&zip, err));
    int64_t offset, size;
    if (zip_locate(&offset, &size, &zip, "data.pkl", err) < 0)
        return -EINVAL;
    if (size > PICKLE_LIMIT)
        return error_set(err, -EINVAL, "data.pkl is over the limit of %d bytes", PICKLE_LIMIT);
    CLEANUP(free) char *bytes = malloc(size + 1);
    if (!bytes)
        return error_memory(err);
    TRY(read_at(bytes, file->fd, offset, size, err));
    CLEANUP(pickle_release) struct pickle pickle = {0};
    TRY(pickle_parse(&pickle, bytes, size, err));
    return add_tensors(set, &pickle, &zip, err);
}
