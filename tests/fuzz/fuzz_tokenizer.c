/* The input is a tokenizer.json. If it opens, it also serves as the text to encode. */
#include "engine/base/json_file.h"
#include "engine/text/tokenizer.h"
#include "engine/text/utf8.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text text = {(const char *)data, size};
    struct error err;
    CLEANUP(json_decref) json_t *root = NULL;
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = NULL;
    struct tokens tokens;
    if (json_file_parse(&root, text.data, size, &err) < 0 ||
        tokenizer_from_json(&tokenizer, root, &err) < 0 ||
        tokenizer_encode(&tokens, tokenizer, text, size % 4, &err) < 0)
        return 0;
    CLEANUP(text_release) struct text_buffer decoded = {0};
    if (tokenizer_decode(&decoded, tokenizer, tokens.ids, tokens.count, &err) < 0 ||
        utf8_valid_size((struct text){decoded.data, decoded.size}) != decoded.size)
        abort();
    free(tokens.ids);
    return 0;
}
