/* A sequence's logits do not depend on its slices, its batch, its pages or the threads. */
#include "engine/base/random.h"
#include "engine/kernels/kernels.h"
#include "engine/model/lists.h"
#include "engine/model/solo.h"
#include "tests/unit/models.h"
#include "tests/unit/suite.h"

#include <string.h>

enum { SEQUENCES = 5, MAX_TOKENS = 900, MAX_PAGES = 32, REPLY = 40 };

static const struct {
    const char *model;
    struct engine_options options;
    int tokens;
    bool exits;
} setups[] = {
    {"families/llama3", {.chunk_sizes = {1, 2, 8, 32}, .chunk_size_count = 4}, MAX_TOKENS, false},
    {"families/qwen2",
     {.chunk_sizes = {1, 4}, .chunk_size_count = 2, .weights = "int4"},
     700,
     true},
    {"families/qwen3", {.chunk_sizes = {1, 2}, .chunk_size_count = 2, .weights = "f32"}, 700, true},
    {"conformance/cat", {0}, 256, false},
};

struct sequence {
    struct slice slice;
    int32_t tokens[MAX_TOKENS], pages[2][MAX_PAGES];
    int count;
    struct recording recording;
    float *alone;
};

static void make_sequence(struct sequence *sequence, const struct loaded *loaded, int index,
                          int count, struct random *random)
{
    int vocabulary = model_info(loaded->model)->vocabulary;
    int chunk_size = loaded->chunk_sizes[index % loaded->chunk_size_count];
    sequence->count = count;
    for (int i = 0; i < count; i++)
        sequence->tokens[i] = random_below(random, vocabulary);
    /* Sequences' pages interleave, and run backwards. */
    for (int i = 0; i < 2 * MAX_PAGES; i++)
        sequence->pages[i % 2][i / 2] = (2 * MAX_PAGES - 1 - i) * SEQUENCES + index;
    struct layout layout = loaded_layout(loaded, chunk_size, count - REPLY, index == SEQUENCES - 1);
    sequence->recording =
        (struct recording){calloc((size_t)count * vocabulary, sizeof(float)), vocabulary};
    sequence->slice = (struct slice){
        .owner = &sequence->recording,
        .lists = model_new_lists(loaded->model, &layout, count),
        .layout = layout,
        .tokens = sequence->tokens,
        .ordered_pages = sequence->pages[0],
        .kept_pages = sequence->pages[1],
    };
    sequence->alone = run_alone(loaded, layout, sequence->tokens, count, SLICE_MAX_ROWS);
}

/* Runs them all to their ends, in slices of random sizes. */
static void run_crowd(struct sequence *sequences, const struct loaded *loaded,
                      struct random *random)
{
    static struct batch batch;
    do {
        batch.count = 0;
        for (struct sequence *sequence = sequences; sequence < sequences + SEQUENCES; sequence++) {
            struct slice *slice = &sequence->slice;
            if (slice->end == sequence->count)
                continue;
            int rows = random_below(random, 3) ? 1 + random_below(random, 70) : 1;
            slice->start = slice->end;
            slice->end = layout_slice_end(&slice->layout, slice->start, sequence->count, rows);
            batch.slices[batch.count++] = *slice;
        }
        struct error err;
        ck_assert_ok(model_run(loaded->model, &batch, record_logits, NULL, &err), err);
    } while (batch.count);
}

static void check_against_alone(const struct sequence *sequences)
{
    for (const struct sequence *sequence = sequences; sequence < sequences + SEQUENCES;
         sequence++) {
        size_t cells = (size_t)sequence->count * sequence->recording.vocabulary;
        ck_assert(sequence->alone[cells - 1] != 0);
        ck_assert_msg(memcmp((char *)sequence->alone, (char *)sequence->recording.logits,
                             cells * sizeof(float)) == 0,
                      "other bits at chunk size %d", sequence->slice.layout.chunk_size);
    }
}

/* As a prefix-cache hit does: keeps the sealed ordered pages, and nothing else. */
static void resume_from_sealed_pages(struct sequence *sequence)
{
    struct slice *slice = &sequence->slice;
    slice->end = 0;
    for (int page = 0; !slice->layout.scores_prompt &&
                       layout_sealing_tokens(&slice->layout, page) < slice->layout.prompt_tokens;
         page++)
        slice->end = layout_sealing_tokens(&slice->layout, page);
    lists_clear(slice->lists);
    memset(sequence->recording.logits, 0,
           sizeof(float) * sequence->count * sequence->recording.vocabulary);
}

/* Random models are given no exit, so any map will do. */
static void add_exit(const struct loaded *loaded)
{
    struct exit_map map = exit_map_shape(&model_info(loaded->model)->spec->decoder, 1);
    int count = map.outputs * (map.inputs + 1);
    CLEANUP(free) float *numbers = calloc(count, sizeof *numbers);
    struct random random = {0};
    for (int i = 0; i < count; i++)
        numbers[i] = (float)random_normal(&random) / 10;
    map.biases = numbers;
    map.weights = numbers + map.outputs;
    struct error err;
    ck_assert_ok(model_set_exit(loaded->model, &map, &err), err);
}

static void check_setup(int which, const char *kernels)
{
    static struct sequence sequences[SEQUENCES];
    struct random random = {(uint64_t)which};
    struct engine_options options = setups[which].options;
    options.kernels = kernels;
    options.threads = 1;
    CLEANUP(loaded_close) struct loaded *alone = open_test_model(setups[which].model, options);
    options.threads = 5;
    CLEANUP(loaded_close) struct loaded *crowded = open_test_model(setups[which].model, options);
    if (setups[which].exits) {
        add_exit(alone);
        add_exit(crowded);
    }
    for (int i = 0; i < SEQUENCES; i++)
        make_sequence(&sequences[i], alone, i,
                      setups[which].tokens - 13 * (SEQUENCES - 1 - i) * (i > 0), &random);

    struct error err;
    ck_assert_ok(model_reserve_pages(crowded->model, 2 * MAX_PAGES * SEQUENCES, &err), err);
    run_crowd(sequences, crowded, &random);
    check_against_alone(sequences);
    for (int i = 0; i < SEQUENCES; i++)
        resume_from_sealed_pages(&sequences[i]);
    run_crowd(sequences, crowded, &random);
    check_against_alone(sequences);

    for (int i = 0; i < SEQUENCES; i++) {
        free(sequences[i].slice.lists);
        free(sequences[i].recording.logits);
        free(sequences[i].alone);
    }
}

START_TEST(a_crowd_and_a_resumed_prefix_give_the_bits_of_a_lone_run)
{
    for (int level = 0; kernels_level(level); level++)
        check_setup(_i, kernels_level(level)->name);
}

Suite *test_suite(void)
{
    TCase *tests = tcase_create("same bits");
    tcase_add_loop_test(tests, a_crowd_and_a_resumed_prefix_give_the_bits_of_a_lone_run, 0,
                        COUNT_OF(setups));
    Suite *suite = suite_create("same bits");
    suite_add_tcase(suite, tests);
    return suite;
}
