/* Whole runs of the trainer, and what it reads: text files and the tokenizer learnt from them. */
#include "engine/base/random.h"
#include "engine/train/merges.h"
#include "engine/train/network.h"
#include "engine/train/shape.h"
#include "engine/train/vocabulary.h"
#include "tests/unit/models.h"
#include "tests/unit/scratch.h"

#include <stdio.h>
#include <unistd.h>

static const char *const corpus_path = "text.txt";
static volatile sig_atomic_t stop;
static struct train_status last_status;

/* Lines of random words, some of them not ASCII. */
static struct text_buffer make_text(size_t lines, const char *start, const char *line_end)
{
    static const char *const words[] = {"the", "cat",   "sat",    "on", "a",     "mat",
                                        "and", "naïve", "日本語", "🐈",  "aaaaa", "1999"};
    struct text_buffer text = {0};
    struct random random = {1};
    text_printf(&text, "%s", start);
    for (size_t i = 0; i < 8 * lines; i++)
        text_printf(&text, "%s%s", words[random_below(&random, COUNT_OF(words))],
                    i % 8 == 7 ? line_end : " ");
    return text;
}

static void write_text(size_t lines, const char *start, const char *line_end)
{
    CLEANUP(text_release) struct text_buffer text = make_text(lines, start, line_end);
    scratch_write(corpus_path, text.data, text.size);
}

static void keep_status(const struct train_status *status)
{
    last_status = *status;
}

static struct train_options small_run(const char *folder, int steps)
{
    return (struct train_options){
        .texts = &corpus_path,
        .text_count = 1,
        .folder = folder,
        .shape = {.width = 64, .layers = 2, .compressor_layers = TRAIN_UNSET, .context = 200},
        .steps = steps,
        .batch = 2,
        .threads = 2,
        .stop = &stop,
        .measured = keep_status,
    };
}

static void run(struct train_options options)
{
    struct error err;
    ck_assert_ok(train(&options, &err), err);
}

static void assert_same_file(const char *one, const char *other)
{
    CLEANUP(text_release) struct text_buffer left = scratch_read(one), right = scratch_read(other);
    ck_assert_msg(left.size == right.size && !memcmp(left.data, right.data, left.size),
                  "%s and %s differ", one, other);
}

static double served_loss(const struct loaded *loaded, struct sequence sequence)
{
    int vocabulary = model_info(loaded->model)->vocabulary;
    CLEANUP(free)
    float *logits = run_alone(loaded, loaded_layout(loaded, sequence.chunk_size, 1, false),
                              sequence.tokens, sequence.count, 64);
    double loss = 0;
    for (int i = 0; i + 1 < sequence.count; i++) {
        const float *row = logits + (size_t)i * vocabulary;
        double sum = 0;
        for (int j = 0; j < vocabulary; j++)
            sum += exp((double)row[j] - row[sequence.tokens[i + 1]]);
        loss += log(sum);
    }
    return loss;
}

static const struct {
    int compressor_layers, chunk_sizes[TRAIN_MAX_CHUNK_SIZES], count;
} kinds[] = {
    {1, {4, 8, 16, 32}, 4}, {0, {4, 64}, 2}, {2, {1, 2, 64}, 3}, {TRAIN_UNSET, {1}, 0}, /* dense */
};

START_TEST(the_server_computes_the_loss_that_was_trained)
{
    write_text(2000, "", "\n");
    struct train_options options = small_run("model", 40);
    options.shape.compressor_layers = kinds[_i].compressor_layers;
    options.shape.chunk_sizes = kinds[_i].chunk_sizes;
    options.shape.chunk_size_count = kinds[_i].count;
    options.shape.dense = !kinds[_i].count;
    run(options);

    struct error err;
    struct engine_options exact = {"model",
                                   "cache",
                                   "f32",
                                   "f32",
                                   .threads = 2,
                                   .chunk_sizes = {1},
                                   .chunk_size_count = options.shape.dense};
    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    ck_assert_ok(loaded_open(&loaded, &exact, &err), err);
    ck_assert_int_eq(loaded->chunk_size_count, MAX(kinds[_i].count, 1));
    const struct model_spec *spec = checkpoint_spec(loaded->checkpoint);
    CLEANUP(bank_close) struct bank *weights = NULL;
    CLEANUP(network_close) struct network *network = NULL;
    ck_assert_ok(bank_open(&weights, spec, &err), err);
    ck_assert_ok(bank_load(weights, loaded->checkpoint, &err), err);
    ck_assert_ok(network_open(&network, spec, spec->context, spec->vocabulary, &err), err);
    CLEANUP(text_release) struct text_buffer text = make_text(40, "", "\n");
    struct tokens tokens;
    ck_assert_ok(tokenizer_encode(&tokens, loaded->tokenizer, text_of(text.data), 0, &err), err);
    ck_assert_int_ge(tokens.count, spec->context);

    static const int lengths[] = {2, 64, 65, 129, 200};
    for (int i = 0; i < loaded->chunk_size_count; i++) {
        /* Twelve equally likely words cost 2.5 nats; an untrained model pays 5.7. */
        ck_assert_double_lt(last_status.held_out_loss[i], 3);
        for (size_t j = 0; j < COUNT_OF(lengths); j++) {
            struct sequence sequence = {tokens.ids, lengths[j], loaded->chunk_sizes[i]};
            ck_assert_double_eq_tol(network_loss(network, weights, sequence),
                                    served_loss(loaded, sequence), 1e-5 * lengths[j]);
        }
    }
    free(tokens.ids);
}

static void stop_halfway(void *context, const char *task, double done, double total)
{
    (void)context;
    stop = !strcmp(task, "Training") && done >= total / 2;
}

START_TEST(a_resumed_run_ends_with_the_same_bits)
{
    write_text(500, "", "\n");
    run(small_run("whole", 10));
    struct train_options options = small_run("resumed", 10);
    options.reporter = &(struct reporter){.progress = stop_halfway};
    struct error err;
    ck_assert_refused(train(&options, &err), err, "saved after step 5");
    stop = 0;
    scratch_write_text("resumed/training/state.safetensors.77.tmp", "left by a kill");
    scratch_write_text("resumed/notes.77.tmp", "the user's");
    ck_assert_int_eq(unlink("resumed/model.safetensors"), 0);
    options = small_run("resumed", 0);
    options.batch = options.shape.width = options.shape.context = 0;
    run(options);
    assert_same_file("whole/model.safetensors", "resumed/model.safetensors");
    ck_assert_int_lt(access("resumed/training/state.safetensors.77.tmp", F_OK), 0);
    ck_assert_int_eq(access("resumed/notes.77.tmp", F_OK), 0);
}

START_TEST(how_the_text_was_saved_changes_nothing)
{
    write_text(8000, "", "\n");
    run(small_run("clean", 4));
    write_text(8000, "\xef\xbb\xbf", _i ? "\r" : "\r\n");
    run(small_run("saved", 4));
    assert_same_file("clean/tokenizer.json", "saved/tokenizer.json");
    assert_same_file("clean/model.safetensors", "saved/model.safetensors");
}

START_TEST(another_run_or_model_is_never_overwritten)
{
    write_text(500, "", "\n");
    run(small_run("model", 2));
    scratch_copy("before", "model/model.safetensors");
    struct error err;
    struct train_options options = small_run("model", 4);
    options.shape.width = 128;
    ck_assert_refused(train(&options, &err), err, "its width is 64, not 128");
    options = small_run("model", 4);
    options.shape.chunk_sizes = (const int[]){8};
    options.shape.chunk_size_count = 1;
    ck_assert_refused(train(&options, &err), err, "other chunk sizes");
    options = small_run("model", 4);
    options.tokenizer = test_data("conformance/cat");
    ck_assert_refused(train(&options, &err), err, "another tokenizer");
    options.tokenizer = NULL;
    scratch_replace(corpus_path, "cat", "dog");
    ck_assert_refused(train(&options, &err), err, "other text");
    scratch_replace("model/training/state.safetensors", "\"format_version\":\"1\"",
                    "\"format_version\":\"2\"");
    ck_assert_refused(train(&options, &err), err, "format_version is 2");
    ck_assert_int_eq(unlink("model/training/state.safetensors"), 0);
    ck_assert_refused(train(&options, &err), err, "no run to resume");
    assert_same_file("before", "model/model.safetensors");
}

START_TEST(a_shape_too_large_for_memory_is_refused)
{
    write_text(500, "", "\n");
    struct train_options options = small_run("model", 1);
    options.shape.width = 16384;
    options.shape.layers = 256;
    struct error err;
    ck_assert_refused(train(&options, &err), err, "memory");
}

START_TEST(size_follows_time_and_text)
{
    static const struct {
        double work, text_bytes;
        int width;
    } cases[] = {{1e9, 1e9, 64}, {1e14, 1e9, 128}, {1e15, 1e9, 256}, {1e15, 1e5, 64}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model_spec spec;
        struct error err;
        ck_assert_ok(shape_choose(&spec, &(struct train_shape){.compressor_layers = TRAIN_UNSET},
                                  cases[i].work, cases[i].text_bytes, &err),
                     err);
        ck_assert_int_eq(spec.decoder.width, cases[i].width);
        ck_assert_int_eq(spec.context, 1024);
        ck_assert_int_eq(spec.chunk_size_count, 4);
    }
}

/* The faults lie at each place around the end of the first piece that is read. */
START_TEST(text_that_is_not_utf8_is_named_by_place)
{
    static const struct {
        struct text bytes;
        const char *message;
    } faults[] = {{{"\xe9 more", 6}, "0xe9 is not valid UTF-8"},
                  {{"\xf0\x9f\x90", 3}, "0xf0 is not valid UTF-8"},
                  {{"\0 more", 6}, "0x00 is not text"}};
    for (int size = 65530; size < 65540; size++) {
        CLEANUP(text_release) struct text_buffer text = {0};
        text_printf(&text, "one\r\ntwo\n%*s", size - 9, "");
        text_append(&text, faults[_i].bytes.data, faults[_i].bytes.size);
        scratch_write(corpus_path, text.data, text.size);
        char expected[96];
        snprintf(expected, sizeof expected, "text.txt: line 3, byte %d: %s", size + 1,
                 faults[_i].message);
        struct corpus *corpus;
        struct error err;
        ck_assert_refused(corpus_open(&corpus, &corpus_path, 1, NULL, &stop, &err), err, expected);
    }
}

START_TEST(characters_and_line_ends_may_straddle_pieces)
{
    for (int size = 65528; size < 65538; size++) {
        CLEANUP(text_release) struct text_buffer text = {0}, read = {0};
        text_printf(&text, "%*s🐈\r\nend%9000s", size, "", "");
        scratch_write_text(corpus_path, text.data);
        CLEANUP(corpus_close) struct corpus *corpus = NULL;
        struct error err;
        ck_assert_ok(corpus_open(&corpus, &corpus_path, 1, NULL, &stop, &err), err);
        ck_assert_ok(corpus_text(&read, corpus, (struct excerpt){.size = size + 8}, &err), err);
        ck_assert_str_eq(read.data + size, "🐈\nend");
    }
}

START_TEST(windows_cross_files_and_never_reach_held_out_text)
{
    static const char *const paths[] = {"a.txt", "empty.txt", "b.txt"};
    char text[1000];
    memset(text + 950, '!', 50);
    scratch_write(paths[0], memset(text, 'a', 950), sizeof text);
    scratch_write(paths[1], "", 0);
    scratch_write(paths[2], memset(text, 'b', 950), sizeof text);
    struct error err;
    CLEANUP(corpus_close) struct corpus *corpus = NULL;
    CLEANUP(tokenizer_close) struct tokenizer *bytes = NULL;
    ck_assert_ok(corpus_open(&corpus, paths, 3, NULL, &stop, &err), err);
    ck_assert_ok(tokenizer_open(&bytes, test_data("conformance/cat/tokenizer.json"), &err), err);

    int32_t tokens[3000];
    struct excerpt lap = {CORPUS_TRAINING, 900, corpus_size(corpus, CORPUS_TRAINING)};
    ck_assert_int_eq(corpus_tokens(tokens, 3000, corpus, lap, bytes, 256, &err), 1902);
    for (int i = 0; i < 1902; i++)
        ck_assert_int_eq(tokens[i], i == 50 || i == 1001 ? 256 : i > 50 && i < 1001 ? 'b' : 'a');
    struct excerpt held_out = {CORPUS_HELD_OUT, 0, corpus_size(corpus, CORPUS_HELD_OUT)};
    ck_assert_int_eq(corpus_tokens(tokens, 3000, corpus, held_out, bytes, -1, &err), 100);
    for (int i = 0; i < 100; i++)
        ck_assert_int_eq(tokens[i], '!');
}

enum { WORDS = 600, WORD_SIZE = 9, MERGES = 150, TOKENS = BYTE_TOKENS + MERGES };

static void apply_merge(int32_t word[WORD_SIZE + 1], struct token_pair pair, int32_t token)
{
    int out = 0;
    for (int in = 0; word[in]; in++) {
        bool merges = word[in] == pair.left && word[in + 1] == pair.right;
        word[out++] = merges ? token : word[in];
        in += merges;
    }
    word[out] = 0;
}

START_TEST(every_merge_is_of_a_commonest_pair)
{
    static char letters[WORDS][WORD_SIZE];
    static int32_t tokens[WORDS][WORD_SIZE + 1];
    struct text words[WORDS];
    struct random random = {_i};
    for (int i = 0; i < WORDS; i++) {
        words[i] = (struct text){letters[i], 1 + random_below(&random, WORD_SIZE)};
        for (size_t j = 0; j <= words[i].size; j++)
            tokens[i][j] = j < words[i].size ? 'a' + random_below(&random, 2 + _i) : 0;
        for (size_t j = 0; j < words[i].size; j++)
            letters[i][j] = (char)tokens[i][j];
    }
    struct token_pair merges[MERGES];
    struct error err;
    int count = merges_learn(merges, MERGES, words, WORDS, &err);
    ck_assert_int_gt(count, 50);
    for (int i = 0; i < MIN(count + 1, MERGES); i++) {
        static int counts[TOKENS][TOKENS];
        memset(counts, 0, sizeof counts);
        int most = 0;
        for (int word = 0; word < WORDS; word++)
            for (const int32_t *at = tokens[word]; at[1]; at++) {
                int seen = ++counts[at[0]][at[1]];
                most = MAX(most, seen);
            }
        ck_assert_int_eq(most, i < count ? counts[merges[i].left][merges[i].right] : 1);
        for (int word = 0; word < WORDS && i < count; word++)
            apply_merge(tokens[word], merges[i], BYTE_TOKENS + i);
    }
}

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("train", &tests);
    tcase_add_loop_test(tests, the_server_computes_the_loss_that_was_trained, 0, COUNT_OF(kinds));
    tcase_add_test(tests, a_resumed_run_ends_with_the_same_bits);
    tcase_add_loop_test(tests, how_the_text_was_saved_changes_nothing, 0, 2);
    tcase_add_test(tests, another_run_or_model_is_never_overwritten);
    tcase_add_test(tests, a_shape_too_large_for_memory_is_refused);
    tcase_add_test(tests, size_follows_time_and_text);
    tcase_add_loop_test(tests, text_that_is_not_utf8_is_named_by_place, 0, 3);
    tcase_add_test(tests, characters_and_line_ends_may_straddle_pieces);
    tcase_add_test(tests, windows_cross_files_and_never_reach_held_out_text);
    tcase_add_loop_test(tests, every_merge_is_of_a_commonest_pair, 0, 3);
    return suite;
}
