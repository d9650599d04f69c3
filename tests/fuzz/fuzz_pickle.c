/* The input is tried as a bare pickle and as a whole torch.save file. */
#include "engine/checkpoint/pickle.h"
#include "tests/fuzz/tensor_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    CLEANUP(pickle_release) struct pickle pickle = {0};
    pickle_parse(&pickle, data, size, &err);
    open_as_file(data, size);
    return 0;
}
