/* Times the tokenizer for bench/tokenizer_speed.py.
 * Prints the seconds to open it, the seconds to encode the text once, and then the ids. */
#include "engine/base/clock.h"
#include "engine/base/file.h"
#include "engine/text/tokenizer.h"

#include <stdio.h>

static int measure(const char *tokenizer_path, const char *text_path, struct error *err)
{
    CLEANUP(text_release) struct text_buffer text = {0};
    CLEANUP(tokenizer_close) struct tokenizer *tokenizer = NULL;
    struct tokens tokens;
    TRY(file_read(&text, text_path, TOKENIZER_MAX_TEXT_BYTES, err));
    double start = clock_now();
    TRY(tokenizer_open(&tokenizer, tokenizer_path, err));
    double opened = clock_now();
    TRY(tokenizer_encode(&tokens, tokenizer, (struct text){text.data, text.size},
                         ENCODE_ADD_SPECIAL, err));
    printf("%f %f\n", opened - start, clock_now() - opened);
    for (int i = 0; i < tokens.count; i++)
        printf("%d\n", tokens.ids[i]);
    free(tokens.ids);
    return 0;
}

int main(int argc, char **argv)
{
    struct error err = {"usage: tokenize_driver TOKENIZER_JSON TEXT"};
    if (argc == 3 && measure(argv[1], argv[2], &err) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", err.message);
    return EXIT_FAILURE;
}
