/* Each allocation of a load, and of a request to the real server and engine, fails in turn: once,
 * and for good. The result must be the right one or a clean error, and the next try must work. */
#include "engine/loaded.h"
#include "server/log.h"
#include "server/server.h"
#include "tests/unit/failing_memory.h"
#include "tests/unit/scratch.h"

#include <curl/curl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>

static struct error err;

/* A CAT so small that calibrating it takes no time. It has room for ten tokens. */
static struct engine_options smallest_cat(void)
{
    scratch_copy("cat/model.pt", test_data("torch/bare_cat.pt"));
    scratch_copy("cat/tokenizer.json", test_data("../fuzz/seeds/tokenizer/small.json"));
    scratch_write_text("cat/tokenizer_config.json",
                       "{\"bos_token\": \"<s>\", \"chat_template\": \"{{ bos_token }}"
                       "{% for m in messages %}{{ m.content | trim }}{% endfor %}\"}");
    return (struct engine_options){.model = "cat", .cache_folder = "cache", .threads = 1};
}

static struct engine_options dense_with_adapter(void)
{
    scratch_copy("dense", test_data("families/llama3"));
    scratch_write_text("dense/chat_template.jinja",
                       "{% for m in messages %}{{ m | tojson }}<|endoftext|>{% endfor %}");
    return (struct engine_options){.model = "dense", .cache_folder = "cache", .threads = 1};
}

static int open_whole_engine(const struct engine_options *options)
{
    CLEANUP(engine_close) struct engine *engine = NULL;
    TRY(engine_open(&engine, options, &err));
    return engine_info(engine)->chat_error ? error_set(&err, -EINVAL, "the chat is lost") : 0;
}

static int open_up_to_calibration(const struct engine_options *options)
{
    CLEANUP(loaded_close) struct loaded *loaded = NULL;
    TRY(loaded_open(&loaded, options, &err));
    return loaded->chat ? 0 : error_set(&err, -EINVAL, "the chat is lost");
}

static void count_warning(void *count, const char *message)
{
    (void)message;
    ++*(int *)count;
}

START_TEST(a_load_fails_cleanly)
{
    bool dense = _i == 2, for_good = _i == 1;
    int warnings = 0, refusals = 0;
    struct engine_options options = dense ? dense_with_adapter() : smallest_cat();
    options.reporter = &(struct reporter){.warning = count_warning, .context = &warnings};
    int (*load)(const struct engine_options *) = dense ? open_up_to_calibration : open_whole_engine;
    ck_assert_ok(load(&options), err); /* fits the adapter, and lets the libraries set up */
    int holdings = memory_other_holdings();
    for (long nth = 1;; nth++) {
        memory_fail_at(nth, for_good, THIS_THREAD);
        int status = load(&options);
        if (!memory_restore()) {
            ck_assert_ok(status, err);
            break;
        }
        refusals += status < 0;
        if (status < 0 && !strstr(err.message, "memory") && !strstr(err.message, "engine's thread"))
            ck_abort_msg("allocation %ld: %s", nth, err.message);
    }
    ck_assert_int_eq(memory_other_holdings(), holdings);
    ck_assert_int_eq(warnings, 0);
    ck_assert_int_gt(refusals, 300);
}
END_TEST

/* In place of the real one, whose thousands of lines would bury a failure. */
void log_line(int priority, const char *format, ...)
{
    (void)priority, (void)format;
}

static sem_t ready;
static struct server *server;
static struct engine *engine;
static pthread_t loop;

static void on_ready(void *unused)
{
    (void)unused;
    sem_post(&ready);
}

static void *serve(void *unused)
{
    struct error own;
    if (server_run(server, engine, &own) < 0)
        abort();
    return unused;
}

static void start_daemon(void)
{
    struct server_options options = {.listen = "127.0.0.1:0", .hooks.ready = on_ready};
    struct engine_options model = dense_with_adapter();
    ck_assert_ok(server_open(&server, &options, &err), err);
    model.wake = server_wake;
    model.wake_context = server;
    ck_assert_ok(engine_open(&engine, &model, &err), err);
    sem_init(&ready, 0, 0);
    ck_assert_int_eq(pthread_create(&loop, NULL, serve, NULL), 0);
    sem_wait(&ready);
}

static void stop_daemon(void)
{
    raise(SIGINT);
    pthread_join(loop, NULL);
    struct engine_stats stats = engine_stats(engine);
    ck_assert_int_eq(stats.waiting + stats.running, 0);
    engine_close(engine);
    server_close(server);
}

static size_t keep(char *bytes, size_t unit, size_t count, void *reply)
{
    text_append(reply, bytes, unit * count);
    return unit * count;
}

/* Removes the values that differ between two right replies. */
static void remove_times_and_ids(char *reply)
{
    static const char *const keys[] = {"_ms\":", "\"created\":", "cmpl-"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        for (char *value = reply; (value = strstr(value, keys[i]));) {
            value += strlen(keys[i]);
            const char *end = value + strcspn(value, ",}\"");
            memmove(value, end, strlen(end) + 1);
        }
    }
}

/* Returns the status, or 0 if the connection broke before the reply's end. */
static long post(struct text_buffer *reply, const char *path, const char *body)
{
    char url[256];
    snprintf(url, sizeof url, "%s%s", server_url(server), path);
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    long status = 0;
    text_append(reply, "", 0);
    if (curl_easy_perform(curl) == CURLE_OK)
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    remove_times_and_ids(reply->data);
    return status;
}

/* Those with `padding` are prepared on libuv's pool. Every "'" stands for '"'. */
static const struct {
    const char *path, *body;
    int padding;
} requests[] = {
    {"/generate",
     "{'inputs': 'More bytes than the lexer starts with', 'parameters': {'max_new_tokens': 3, "
     "'details': true, 'top_n_tokens': 1, 'return_full_text': true, 'stop': ['zz'], 'top_k': 5, "
     "'seed': 18446744073709551615, 'latency_budget_ms': 900000.00000000000001}}",
     0},
    {"/generate_stream", "{'inputs': 'a', 'parameters': {'max_new_tokens': 2, 'chunk_size': 4}}",
     0},
    {"/v1/completions",
     "{'prompt': [[97, 98], 'c'], 'echo': true, 'logprobs': 1, 'max_tokens': 1, 'seed': 1}", 5000},
    {"/v1/chat/completions",
     "{'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': 'é'}]}], 'seed': 1, "
     "'max_tokens': 2, 'stream': true, 'logprobs': true, 'stream_options': {'include_usage': "
     "true}}",
     0},
    {"/estimate", "{'inputs': 'a', 'parameters': {'max_new_tokens': 2}}", 0},
    {"/tokenize", "{'prompt': 'a b'}", 300000},
    {"/detokenize", "{'tokens': [97, 195, 256]}", 0},
};

static void fail_each_allocation(const char *path, const char *body, bool for_good)
{
    CLEANUP(text_release) struct text_buffer right = {0};
    ck_assert_int_eq(post(&right, path, body), 200);
    int refusals = 0;
    for (long nth = 1, failed = true; failed; nth++) {
        CLEANUP(text_release) struct text_buffer reply = {0};
        memory_fail_at(nth, for_good, OTHER_THREADS);
        long status = post(&reply, path, body);
        failed = memory_restore();
        if (status == 200 && strcmp(reply.data, right.data) == 0)
            continue;
        ck_assert_msg(failed && (!status || strstr(reply.data, "out of memory")),
                      "allocation %ld: %ld %.900s", nth, status, reply.data);
        refusals++;
    }
    ck_assert_int_gt(refusals, 15);
}

START_TEST(a_request_fails_cleanly)
{
    start_daemon();
    CLEANUP(text_release) struct text_buffer reply = {0};
    /* After this every thread has started. */
    post(&reply, "/generate", "{\"inputs\": \"a\", \"parameters\": {\"max_new_tokens\": 1}}");
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        CLEANUP(text_release) struct text_buffer body = {0};
        text_printf(&body, "%s%*s", requests[i].body, requests[i].padding, "");
        for (char *quote = body.data; (quote = strchr(quote, '\''));)
            *quote = '"';
        fail_each_allocation(requests[i].path, body.data, _i);
    }
    stop_daemon();
}
END_TEST

/* The whole reply is the start of a stop string, so it is let go only at the end. */
START_TEST(held_text_is_never_lost)
{
    static const char start[] =
        "{\"inputs\": \"a\", \"parameters\": {\"ignore_eos\": true, \"max_new_tokens\": 90";
    CLEANUP(text_release) struct text_buffer body = {0};
    CLEANUP(text_release) struct text_buffer reply = {0};
    start_daemon();
    text_printf(&body, "%s}}", start);
    ck_assert_int_eq(post(&reply, "/generate", body.data), 200);
    const char *text = strchr(reply.data, ':') + 1, *end = strstr(text, "\",\"budget\"");
    body.size = 0;
    text_printf(&body, "%s, \"stop\": %.*s and more\"}}", start, (int)(end - text), text);
    fail_each_allocation("/generate", body.data, false);
    stop_daemon();
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("out_of_memory", &tests);
    tcase_add_loop_test(tests, a_load_fails_cleanly, 0, 3);
    tcase_add_loop_test(tests, a_request_fails_cleanly, 0, 2);
    tcase_add_test(tests, held_text_is_never_lost);
    return suite;
}
