#include "engine/base/random.h"
#include "engine/text/template/template.h"
#include "engine/text/utf8.h"
#include "tests/unit/text_fixtures.h"

static struct error err;

static struct template_job small_job(void)
{
    return (struct template_job){.steps_left = 100000, .bytes_left = 1 << 20, .err = &err};
}

/* The variable `m` stands for a message: all of its bytes are marked. */
static struct string render(struct template_job *job, struct text source)
{
    struct value variables = value_container(job, VALUE_DICT);
    struct string message = {text_of(" A\nB "), "\1\1\1\1\1"};
    value_put(job, variables, STRING(string_of("m")), STRING(message));
    return template_render(job, template_parse(job, source), variables);
}

START_TEST(renders_as_recorded)
{
    CLEANUP(json_decref) json_t *snippets = fixture_json(".", "snippets.json");
    ck_assert_uint_gt(json_object_size(snippets), 0);
    const char *source;
    json_t *wanted;
    json_object_foreach (snippets, source, wanted) {
        CLEANUP(template_job_release) struct template_job job = small_job();
        struct text got = render(&job, text_of(source)).text;
        ck_assert_msg(!job.status, "%s: %s", source, err.message);
        ck_assert_msg(!text_compare(got, json_text(wanted)), "%s gave %.*s", source, (int)got.size,
                      got.data);
    }
}
END_TEST

/* A template, and a '^' under each byte of its output that must be marked. */
static const char *const markings[][2] = {
    {"x{{ 'y' + m ~ 1 }}", "..^^^^^."},
    {"{{ ('x' + m)[:3] }}{{ (m + 'x')[::-1] }}{{ m[1] }}", ".^^.^^^^^^"},
    {"{{ (' x' + m)|trim }}", ".^^^^"},
    {"{{ m.split()|join('x') }}{{ m.replace('A', 'xx') }}", "^.^^..^^^"},
    {"{{ {m: 1}|tojson }}", "..^^^^^^....."},
    {"{% set n = namespace(v=m) %}{% for c in n.v|string %}{{ c * 2 }}x{% endfor %}",
     "^^.^^.^^.^^.^^."},
};

START_TEST(marks_follow_their_bytes)
{
    CLEANUP(template_job_release) struct template_job job = small_job();
    struct string out = render(&job, text_of(markings[_i][0]));
    char marks[32] = "";
    for (size_t i = 0; i < MIN(out.text.size, sizeof marks - 1); i++)
        marks[i] = out.marks[i] ? '^' : '.';
    ck_assert_str_eq(marks, markings[_i][1]);
}
END_TEST

struct failure {
    const char *source;
    int code;
    const char *words;
};

static const struct failure refusals[] = {
    {"\n\n{% macro f() %}{% endmacro %}", -ENOTSUP, "line 3: the tag \"macro\""},
    {"{% if false %}{{ x|wordwrap }}{% endif %}", -ENOTSUP, "filter \"wordwrap\""},
    {"{{ x is callable }}", -ENOTSUP, "test \"callable\""},
    {"{{ x.title() }}", -ENOTSUP, "method \"title\""},
    {"{{ lipsum() }}", -ENOTSUP, "function \"lipsum\""},
    {"{{ x|tojson(sort_keys=true) }}", -ENOTSUP, "argument \"sort_keys\""},
    {"{{ 1.5 }}", -ENOTSUP, "number \"1.5\""},
    {"{{ 1 / 2 }}", -ENOTSUP, "operator \"/\""},
    {"{{ 1 < 2 < 3 }}", -ENOTSUP, "chained comparison"},
    {"{{ '\\N{DASH}' }}", -ENOTSUP, "escape \"\\N\""},
    {"{% set x %}{% endset %}", -ENOTSUP, "endset"},
    {"{% for x in y recursive %}{% endfor %}", -ENOTSUP, "recursive"},
    {"{% break %}", -ENOTSUP, "break"},
    {"{% endif %}", -ENOTSUP, "endif"},
    {"{% if x %}", -EINVAL, "expected endif"},
    {"{{ 'a", -EINVAL, "string is not closed"},
    {"{# a", -EINVAL, "comment is not closed"},
};

START_TEST(refuses_when_parsing)
{
    CLEANUP(template_job_release) struct template_job job = small_job();
    template_parse(&job, text_of(refusals[_i].source));
    assert_failure(job.status, &err, refusals[_i].code, refusals[_i].words);
}
END_TEST

#define REPEAT(start, change, end)                                                            \
    "{% set n = namespace(v=" start ") %}{% for i in range(300) %}{% set n.v = " change " %}" \
    "{% endfor %}" end

static const struct failure faults[] = {
    {"\n{{ raise_exception('No ' ~ 1) }}", -EINVAL, "line 2: No 1"},
    {"{{ x.y }}", -EINVAL, "\"y\" of an undefined"},
    {"{{ 'a' + 1 }}", -EINVAL, "a string and an integer"},
    {"{{ 1 // 0 }}", -EINVAL, "by zero"},
    {"{{ none.strip() }}", -EINVAL, "strip cannot take none"},
    {"{{ m[::0] }}", -EINVAL, "step is zero"},
    {"{{ range(1, 2, 0) }}", -EINVAL, "step is zero"},
    {"{{ range('a') }}", -EINVAL, "range cannot take a string"},
    {"{{ m['a':] }}", -EINVAL, "bound is a string"},
    {"{{ 1 in m }}", -EINVAL, "look for an integer"},
    {"{{ [1] }}", -ENOTSUP, "printing a list"},
    {"{% set m.x = 1 %}", -EINVAL, "attribute of a string"},
    {"{% for a, b in [[1]] %}{% endfor %}", -EINVAL, "do not match"},
    {"{% for a in none %}{% endfor %}", -EINVAL, "not iterable"},
    {"{{ strftime_now(m) }}", -EINVAL, "a message's text"},
    {REPEAT("2", "n.v * 2", ""), -EINVAL, "overflows"},
    {REPEAT("'a'", "n.v + n.v", ""), -E2BIG, "memory"},
    {REPEAT("1", "[n.v]", "{{ n.v|tojson }}"), -E2BIG, "nests deeper"},
    {REPEAT("1", "[n.v, n.v] if i < 99 else n.v", "{{ n.v == n.v }}"), -E2BIG, "steps"},
    {"{{ '' * 999999999999 }}", -E2BIG, "steps"},
};

START_TEST(fails_when_rendering)
{
    CLEANUP(template_job_release) struct template_job job = small_job();
    render(&job, text_of(faults[_i].source));
    assert_failure(job.status, &err, faults[_i].code, faults[_i].words);
}
END_TEST

START_TEST(bounds_nesting)
{
    static const char *const shapes[][2] = {
        {"{{", "("}, {"{{", "not "}, {"{{", "-"}, {"{{", "1 if 1 else "}, {"", "{% if 1 %}"}};
    CLEANUP(text_release) struct text_buffer source = {0};
    text_printf(&source, "%s", shapes[_i][0]);
    for (int i = 0; i < 50000; i++)
        text_printf(&source, "%s", shapes[_i][1]);
    CLEANUP(template_job_release) struct template_job job = small_job();
    template_parse(&job, text_of(source.data));
    assert_failure(job.status, &err, -E2BIG, "nests deeper");
}
END_TEST

/* A recorded template with a stretch cut out, under random limits, gives valid text or an error. */
START_TEST(survives_damage)
{
    CLEANUP(json_decref) json_t *snippets = fixture_json(".", "snippets.json");
    struct random random = {1};
    const char *source;
    json_t *wanted;
    json_object_foreach (snippets, source, wanted) {
        for (int round = 0; round < 200; round++) {
            int size = (int)strlen(source);
            int start = random_below(&random, size), end = start + random_below(&random, 6);
            CLEANUP(text_release) struct text_buffer damaged = {0};
            text_printf(&damaged, "%.*s%s", start, source, source + MIN(end, size));
            CLEANUP(template_job_release) struct template_job job = small_job();
            job.bytes_left = 1000 + (size_t)random_below(&random, 20000);
            struct text text = {damaged.data, utf8_valid_size(text_of(damaged.data))};
            struct text out = render(&job, text).text;
            text = job.status ? text_of(err.message) : out;
            ck_assert(utf8_valid_size(text) == text.size && !job.depth);
        }
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("template");
    TCase *tests = tcase_create("template");
    tcase_add_test(tests, renders_as_recorded);
    tcase_add_loop_test(tests, marks_follow_their_bytes, 0, COUNT_OF(markings));
    tcase_add_loop_test(tests, refuses_when_parsing, 0, COUNT_OF(refusals));
    tcase_add_loop_test(tests, fails_when_rendering, 0, COUNT_OF(faults));
    tcase_add_loop_test(tests, bounds_nesting, 0, 5);
    tcase_add_test(tests, survives_damage);
    suite_add_tcase(suite, tests);
    return suite;
}
