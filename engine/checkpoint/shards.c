#include "engine/checkpoint/shards.h"

#include <limits.h>
#include <string.h>

enum { INDEX_LIMIT = 8 << 20 };

static int insert(struct shards *shards, const char *name, struct error *err)
{
    if (!name || !*name || *name == '.' || strchr(name, '/') || strlen(name) > NAME_MAX)
        return error_set(err, -EINVAL, "shard \"%.80s\" is not a file in the model's folder",
                         name ? name : "");
    int place = shards->count;
    while (place > 0 && strcmp(shards->names[place - 1], name) > 0)
        place--;
    if (place > 0 && !strcmp(shards->names[place - 1], name))
        return 0;
    if (shards->count == MAX_TENSOR_FILES)
        return error_set(err, -EINVAL, "more than %d shards", MAX_TENSOR_FILES);
    for (int i = shards->count++; i > place; i--)
        shards->names[i] = shards->names[i - 1];
    shards->names[place] = name;
    return 0;
}

int shards_read(struct shards *shards, const char *index_path, struct error *err)
{
    TRY(json_file_load(&shards->index, index_path, INDEX_LIMIT, err));
    const char *tensor;
    json_t *file, *map = json_object_get(shards->index, "weight_map");
    json_object_foreach (map, tensor, file) {
        if (insert(shards, json_string_value(file), err) < 0)
            return error_wrap(err, -EINVAL, "%s", index_path);
    }
    return shards->count ? 0 : error_set(err, -EINVAL, "%s: weight_map is missing", index_path);
}

void shards_release(struct shards *shards)
{
    json_decref(shards->index);
}
