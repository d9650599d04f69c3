#include "engine/model/cache.h"

struct cache cache_shape(enum format format, int head_blocks, int lists)
{
    size_t block_bytes = cache_block_bytes(format, head_blocks);
    return (struct cache){
        .format = format,
        .head_blocks = head_blocks,
        .lists = lists,
        .block_bytes = block_bytes,
        .page_bytes = lists * (block_bytes + BLOCK * sizeof(float)),
    };
}
