#include "tests/fuzz/tensor_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    open_as_file(data, size);
    return 0;
}
