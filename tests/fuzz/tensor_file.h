/* What the fuzz targets of the two tensor formats share. */
#pragma once

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/tensor_set.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever is listed must lie within the file: reading it may only find a value not finite. */
static inline void read_listed(const struct tensor *tensor)
{
    struct error err;
    CLEANUP(free) float *out = calloc((size_t)tensor->rows * tensor->columns + 1, sizeof *out);
    if (tensor_read(out, tensor, 0, tensor->rows, &err) < 0 && !strstr(err.message, "not finite"))
        abort();
}

static inline void open_as_file(const uint8_t *data, size_t size)
{
    int fd = memfd_create("input", 0);
    if (fd < 0 || write(fd, data, size) != (ssize_t)size)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct error err;
    struct tensor_set set = {0};
    if (tensor_set_load(&set, path, &err) == 0) {
        for (int i = 0; i < set.count; i++)
            read_listed(&set.tensors[i]);
        CLEANUP(checkpoint_close) struct checkpoint *checkpoint = NULL;
        checkpoint_open(&checkpoint, path, &err);
    }
    tensor_set_release(&set);
    close(fd);
}
