#include "cli/serve_settings.h"
#include "tests/unit/suite.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct serve_settings settings;
static struct error err;

/* A path at which the bytes can be read, until the next call. */
static char *file_of(const char *bytes, size_t size)
{
    static char path[32];
    int fd = memfd_create("test", 0);
    ck_assert_int_eq(write(fd, bytes, size), size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static int load(const char *text, char *flag, char *value)
{
    char *argv[] = {"serve", "--config", file_of(text, strlen(text)), flag, value};
    int argc = flag ? 5 : 3;
    struct serve_settings flags = {0};
    ck_assert_ok(options_parse(&flags, &serve_usage, argc, argv, &err), err);
    return serve_settings_load(&settings, &flags, argc, argv, &err);
}

START_TEST(a_file_is_read_as_people_save_it)
{
    ck_assert_ok(load("\xef\xbb\xbf[model]\r\nModel = \"my model\"\r\n  threads=3 # few\r\n"
                      "; budgets\rdefault_budget_ms = 1500\r\nallow-no-key = Yes",
                      NULL, NULL),
                 err);
    ck_assert_str_eq(settings.engine.model, "my model");
    ck_assert_int_eq(settings.engine.threads, 3);
    ck_assert_double_eq(serve_settings_policy(&settings).default_budget, 1.5);
    ck_assert(settings.server.allow_no_key);
}
END_TEST

START_TEST(a_long_line_is_read_whole)
{
    char text[4096];
    snprintf(text, sizeof text, "model = %03000d\nthreads = 2\n", 7);
    ck_assert_ok(load(text, NULL, NULL), err);
    ck_assert_uint_eq(strlen(settings.engine.model), 3000);
    ck_assert_int_eq(settings.engine.threads, 2);
}
END_TEST

START_TEST(flags_override_the_file)
{
    const char *text = "threads = 3\nallow-origin = *\nallow-origin = https://a.example\n";
    ck_assert_ok(load(text, "--threads", "1"), err);
    ck_assert_int_eq(settings.engine.threads, 1);
    ck_assert_int_eq(settings.origins.count, 2);

    ck_assert_ok(load(text, "--allow-origin", "https://b.example"), err);
    ck_assert_int_eq(settings.engine.threads, 3);
    ck_assert_int_eq(settings.origins.count, 1);
    ck_assert_str_eq(settings.origins.items[0], "https://b.example");
}
END_TEST

static const char *const mistakes[][2] = {
    {"model = m\n\nthraeds = 2\nthreads = 0\n", ":3: unknown option 'thraeds'"},
    {"# one\nthreads = many\n", ":2: threads: expected a whole number"},
    {"model = m\nthreads\n", ":2: expected 'name = value'"},
    {"config = other.conf\n", ":1: unknown option 'config'"},
    {"allow-no-key = perhaps\n", ":1: allow-no-key: expected yes or no"},
};

START_TEST(a_mistake_is_reported_with_its_line)
{
    ck_assert_int_eq(load(mistakes[_i][0], NULL, NULL), -EINVAL);
    ck_assert_msg(strstr(err.message, mistakes[_i][1]), "%s", err.message);
}
END_TEST

START_TEST(utf16_is_refused_by_name)
{
    ck_assert_int_lt(serve_settings_read_file(&settings, file_of("m\0o\0d\0", 6), &err), 0);
    ck_assert_ptr_nonnull(strstr(err.message, "UTF-8"));
}
END_TEST

static const char *const keys[][2] = {
    {"secret", "secret"},      {"\xef\xbb\xbf secret\r\n", "secret"}, {"", NULL}, {" \n", NULL},
    {"first\nsecond\n", NULL},
};

START_TEST(a_key_file_holds_one_word)
{
    char key[API_KEY_LIMIT + 1];
    settings.api_key_file = file_of(keys[_i][0], strlen(keys[_i][0]));
    ck_assert_int_eq(serve_settings_key(key, &settings, &err), keys[_i][1] ? 0 : -EINVAL);
    ck_assert_str_eq(key, keys[_i][1] ?: "");
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("settings");
    tcase_add_test(tests, a_file_is_read_as_people_save_it);
    tcase_add_test(tests, a_long_line_is_read_whole);
    tcase_add_test(tests, flags_override_the_file);
    tcase_add_loop_test(tests, a_mistake_is_reported_with_its_line, 0, COUNT_OF(mistakes));
    tcase_add_test(tests, utf16_is_refused_by_name);
    tcase_add_loop_test(tests, a_key_file_holds_one_word, 0, COUNT_OF(keys));
    Suite *suite = suite_create("settings");
    suite_add_tcase(suite, tests);
    return suite;
}
