/* Runs a fuzz target without libFuzzer: on its seeds, then on seeded mutations of them. Linked with
 * fuzz_NAME.c, the program is mutate_NAME. The target aborts at a fault. */
#include "engine/base/file.h"
#include "engine/base/random.h"
#include "tests/unit/scratch.h"

#include <glob.h>

enum { ROUNDS = 4000, MOST_EDITS = 4, LONGEST_SPAN = 24 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A span gives way to a random byte, to nothing, or to another span of the same length or not. */
static void mutate(struct text_buffer *input, struct random *random)
{
    int size = (int)input->size, at = random_below(random, size), from = random_below(random, size);
    int length = 1 + random_below(random, LONGEST_SPAN), kind = random_below(random, 5);
    int removed = MIN(kind < 2 ? 1 : kind == 4 ? 0 : length, size - at);
    struct text_buffer changed = {0};
    text_append(&changed, input->data, at);
    if (kind == 0)
        text_append(&changed, &(uint8_t){random_below(random, 256)}, 1);
    else if (kind != 2)
        text_append(&changed, input->data + from, MIN(removed ?: length, size - from));
    text_append(&changed, input->data + at + removed, size - at - removed);
    text_release(input);
    *input = changed;
}

/* In a block of its exact size, so that ASan sees a read past the end. */
static void run_target(const struct text_buffer *input)
{
    CLEANUP(free) uint8_t *exact = malloc(MAX(input->size, 1));
    memcpy(exact, input->data, input->size);
    LLVMFuzzerTestOneInput(exact, input->size);
}

START_TEST(seeds_and_their_mutations_find_no_fault)
{
    char pattern[PATH_MAX];
    struct error err;
    const char *name = strrchr(program_invocation_name, '_') + 1;
    ck_assert_ok(path_format(pattern, &err, "../fuzz/seeds/%s/*", name), err);
    glob_t seeds;
    ck_assert_int_eq(glob(test_data(pattern), 0, NULL, &seeds), 0);
    for (size_t i = 0; i < seeds.gl_pathc; i++) {
        CLEANUP(text_release) struct text_buffer seed = scratch_read(seeds.gl_pathv[i]);
        struct random random = {i};
        for (size_t round = 0; round < ROUNDS / seeds.gl_pathc; round++) {
            CLEANUP(text_release) struct text_buffer input = {0};
            text_append(&input, seed.data, seed.size);
            for (int edits = round ? 1 + round % MOST_EDITS : 0; edits > 0; edits--)
                mutate(&input, &random);
            run_target(&input);
        }
    }
    globfree(&seeds);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite(program_invocation_short_name, &tests);
    tcase_add_test(tests, seeds_and_their_mutations_find_no_fault);
    return suite;
}
