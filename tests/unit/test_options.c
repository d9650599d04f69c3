#include "cli/engine_options.h"
#include "tests/unit/suite.h"

#include <string.h>

struct settings {
    bool chat;
    double budget;
    uint64_t seed;
    struct option_texts stops;
    const char *prompt;
    struct engine_options engine;
};

static const struct option_spec specs[] = {
    {"chat", NULL, OPTION_FLAG(struct settings, chat), ""},
    {"budget-ms", "MS", OPTION_DOUBLE(struct settings, budget, 1, 100), ""},
    {"seed", "N", OPTION_U64(struct settings, seed), ""},
    {"stop", "TEXT", OPTION_TEXTS(struct settings, stops), ""},
    {0},
};

static const struct usage usage = {
    .groups = {{"Own", specs, 0}, ENGINE_OPTIONS(struct settings, engine)},
    .operand = {"PROMPT", .field = OPTION_TEXT(struct settings, prompt)},
};

/* The settings borrow from `line`. */
static int parse(struct settings *settings, char *line, struct error *err)
{
    char *argv[32] = {"test"};
    int argc = 1;
    while (line)
        argv[argc++] = strsep(&line, " ");
    return options_parse(settings, &usage, argc, argv, err);
}

START_TEST(every_kind_of_value_reaches_its_field)
{
    char line[] = "--chat --budget-ms=2.5 hello --seed 18446744073709551615 --stop a --stop b "
                  "--model m --threads 3 --chunk-sizes 16,1,4";
    struct settings settings = {0};
    struct error err;
    ck_assert_int_eq(parse(&settings, line, &err), 0);
    ck_assert(settings.chat);
    ck_assert_double_eq(settings.budget, 2.5);
    ck_assert_uint_eq(settings.seed, UINT64_MAX);
    ck_assert_int_eq(settings.stops.count, 2);
    ck_assert_str_eq(settings.stops.items[1], "b");
    ck_assert_str_eq(settings.prompt, "hello");
    ck_assert_str_eq(settings.engine.model, "m");
    ck_assert_int_eq(settings.engine.threads, 3);
    ck_assert_int_eq(settings.engine.chunk_size_count, 3);
    ck_assert_mem_eq(settings.engine.chunk_sizes, ((int[]){1, 4, 16}), 3 * sizeof(int));
}
END_TEST

static const struct {
    const char *text;
    size_t bytes;
} sizes[] = {
    {"4G", 4ULL << 30},   {"512m", 512 << 20}, {"1.5GiB", 3ULL << 29},
    {"2 TB", 2ULL << 40}, {"1000", 1000},
};

START_TEST(sizes_have_units)
{
    struct settings settings = {0};
    struct error err;
    ck_assert_ok(options_set(&settings, &usage, "Memory", sizes[_i].text, &err), err);
    ck_assert_uint_eq(settings.engine.memory, sizes[_i].bytes);
}
END_TEST

static const char *const mistakes[][2] = {
    {"--modle=x", "unknown option '--modle'"},
    {"-x", "unknown option '-x'"},
    {"--model", "--model needs a value"},
    {"--model=", "--model: must not be empty"},
    {"--chat=no", "--chat takes no value"},
    {"one two", "unexpected argument 'two'"},
    {"--threads 0", "--threads: expected a whole number from 1 to 1024, not '0'"},
    {"--threads 1.5", "--threads: expected a whole number from 1 to 1024, not '1.5'"},
    {"--budget-ms nan", "--budget-ms: expected a number from 1 to 100, not 'nan'"},
    {"--budget-ms 5s", "--budget-ms: expected a number from 1 to 100, not '5s'"},
    {"--seed -1", "--seed: expected an unsigned 64-bit integer, not '-1'"},
    {"--seed 18446744073709551616", "--seed: expected an unsigned 64-bit integer"},
    {"--memory 4X", "--memory: expected a size such as 512M or 4G, not '4X'"},
    {"--memory -4G", "--memory: expected a size"},
    {"--memory G", "--memory: expected a size"},
    {"--chunk-sizes 1,,4", "--chunk-sizes: expected whole numbers"},
    {"--chunk-sizes 4,", "--chunk-sizes: expected whole numbers"},
    {"--chunk-sizes 4,4", "--chunk-sizes: 4 is listed twice"},
    {"--chunk-sizes 1,2,3,4,5,6,7,8", "--chunk-sizes: expected at most 7 sizes"},
};

START_TEST(a_mistake_names_its_option)
{
    CLEANUP(free) char *line = strdup(mistakes[_i][0]);
    struct settings settings = {0};
    struct error err;
    ck_assert_int_eq(parse(&settings, line, &err), -EINVAL);
    ck_assert_msg(strstr(err.message, mistakes[_i][1]) == err.message, "%s", err.message);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("options");
    tcase_add_test(tests, every_kind_of_value_reaches_its_field);
    tcase_add_loop_test(tests, sizes_have_units, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, a_mistake_names_its_option, 0, COUNT_OF(mistakes));
    Suite *suite = suite_create("options");
    suite_add_tcase(suite, tests);
    return suite;
}
