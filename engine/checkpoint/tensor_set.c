#include "engine/checkpoint/tensor_set.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int tensor_set_add(struct tensor_set *set, struct tensor tensor, size_t name_size,
                   struct error *err)
{
    if (set->count == MAX_TENSORS)
        return error_set(err, -EINVAL, "more than %d tensors", MAX_TENSORS);
    if (name_size > MAX_TENSOR_NAME || memchr(tensor.name, 0, name_size))
        return error_set(err, -EINVAL, "the name holds NUL or is over %d bytes", MAX_TENSOR_NAME);
    if (set->count == set->capacity) {
        int capacity = MAX(64, 2 * set->capacity);
        struct tensor *grown = reallocarray(set->tensors, capacity, sizeof *grown);
        if (!grown)
            return error_memory(err);
        set->tensors = grown;
        set->capacity = capacity;
    }
    tensor.name = strndup(tensor.name, name_size);
    if (!tensor.name)
        return error_memory(err);
    set->tensors[set->count++] = tensor;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct tensor *)a)->name, ((const struct tensor *)b)->name);
}

static int sort_names(struct tensor_set *set, struct error *err)
{
    if (set->count)
        qsort(set->tensors, set->count, sizeof *set->tensors, compare_names);
    for (int i = 1; i < set->count; i++)
        if (!compare_names(&set->tensors[i - 1], &set->tensors[i]))
            return error_set(err, -EINVAL, "tensor %s is stored twice", set->tensors[i].name);
    return 0;
}

const struct tensor *tensor_set_find(const struct tensor_set *set, const char *name)
{
    struct tensor key = {.name = name};
    return set->count ? bsearch(&key, set->tensors, set->count, sizeof key, compare_names) : NULL;
}

int tensor_set_require(const struct tensor **tensor, const struct tensor_set *set, const char *name,
                       int rows, int columns, struct error *err)
{
    const struct tensor *found = tensor_set_find(set, name);
    if (!found)
        return error_set(err, -EINVAL, "tensor %s is missing", name);
    if (found->rows != rows || found->columns != columns)
        return error_set(err, -EINVAL, "tensor %s is %d x %d, but should be %d x %d", name,
                         found->rows, found->columns, rows, columns);
    *tensor = found;
    return 0;
}

static int list_by_format(struct tensor_set *set, const struct tensor_file *file, struct error *err)
{
    static const struct {
        const char *start, *message;
    } mistakes[] = {
        {"GGUF", "a GGUF file, which is not supported: use the model's safetensors"},
        {"version h", "a Git LFS pointer, not the weights: run git lfs pull"},
        {"\x80\x02\x8a\x0a", "saved in PyTorch's format from before 1.6, which is not supported"},
    };
    char start[9];
    TRY(read_at(start, file->fd, 0, sizeof start, err));
    if (!memcmp(start, "PK\3\4", 4))
        return torch_list(set, file, err);
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        if (!memcmp(start, mistakes[i].start, strlen(mistakes[i].start)))
            return error_set(err, -EINVAL, "%s", mistakes[i].message);
    if (start[8] != '{')
        return error_set(err, -EINVAL, "neither a safetensors file nor a torch.save file");
    return safetensors_list(set, file, err);
}

int tensor_set_load(struct tensor_set *set, const char *path, struct error *err)
{
    if (set->file_count == MAX_TENSOR_FILES)
        return error_set(err, -EINVAL, "%s: more than %d shards", path, MAX_TENSOR_FILES);
    struct tensor_file *file = &set->files[set->file_count];
    /* O_NONBLOCK keeps a named pipe from hanging the open. */
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0)
        return error_errno(err, "%s", path);
    set->file_count++;
    struct stat about;
    if (fstat(file->fd, &about) < 0)
        return error_errno(err, "%s", path);
    if (!S_ISREG(about.st_mode))
        return error_set(err, -EINVAL, "%s: not a regular file", path);
    file->size = about.st_size;
    int status = list_by_format(set, file, err);
    if (status == 0)
        status = sort_names(set, err);
    return status < 0 ? error_wrap(err, status, "%s", path) : 0;
}

void tensor_set_release(struct tensor_set *set)
{
    for (int i = 0; i < set->count; i++)
        free((char *)set->tensors[i].name);
    for (int i = 0; i < set->file_count; i++)
        close(set->files[i].fd);
    free(set->tensors);
    json_decref(set->metadata);
}
