/* The real server, over a real socket, in front of an engine that never finishes anything. Every
 * reply here is therefore the loop's own doing. */
#include "server/server.h"

#include "tests/unit/stuck_engine.h"
#include "tests/unit/suite.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static sem_t ready, tokenizer_gate;
static struct engine engine = {.tokenizer_gate = &tokenizer_gate};
static struct server *server;
static pthread_t loop;
static char reply[1 << 14];

/* The linker sends our own code's allocations here, so that the loop's Nth can be made to fail. */
static atomic_int allocations_left;
static _Thread_local bool on_loop;

static bool allocation_fails(void)
{
    return on_loop && allocations_left > 0 && --allocations_left == 0;
}

#define WRAP(name, parameters, ...)                                    \
    void *__real_##name parameters;                                    \
    void *__wrap_##name parameters;                                    \
    void *__wrap_##name parameters                                     \
    {                                                                  \
        return allocation_fails() ? NULL : __real_##name(__VA_ARGS__); \
    }
WRAP(malloc, (size_t size), size)
WRAP(calloc, (size_t count, size_t size), count, size)
WRAP(realloc, (void *old, size_t size), old, size)

static void on_ready(void *context)
{
    sem_post(context);
}

static void *run(void *unused)
{
    struct error err;
    on_loop = true;
    int status = server_run(server, &engine, &err);
    on_loop = false;
    ck_assert_ok(status, err);
    return unused;
}

static void start(void)
{
    struct error err;
    struct server_options options = {.listen = "127.0.0.1:0",
                                     .drain_time = 0.05,
                                     .hooks = {.ready = on_ready, .context = &ready}};
    sem_init(&ready, 0, 0);
    sem_init(&tokenizer_gate, 0, 0);
    ck_assert_ok(server_open(&server, &options, &err), err);
    ck_assert_int_eq(pthread_create(&loop, NULL, run, NULL), 0);
    sem_wait(&ready);
}

static void stop(void)
{
    raise(SIGINT);
    pthread_join(loop, NULL);
    server_close(server);
    ck_assert_int_eq(engine.jobs, 0);
}

static int send_post(const char *path, const char *body)
{
    long port = strtol(strrchr(server_url(server), ':') + 1, NULL, 10);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, sizeof address), 0);
    dprintf(fd, "POST %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s", path, strlen(body), body);
    return fd;
}

static void read_reply(int fd)
{
    size_t size = 0;
    for (ssize_t got; (got = read(fd, reply + size, sizeof reply - 1 - size)) > 0;)
        size += (size_t)got;
    reply[size] = '\0';
    close(fd);
}

static void expect(const char *const *parts)
{
    for (; *parts; parts++)
        ck_assert_msg(strstr(reply, *parts), "no %s in %.1000s", *parts, reply);
}
#define EXPECT(...) expect((const char *const[]){__VA_ARGS__, NULL})

static void wait_for_jobs(int count)
{
    while (engine.jobs != count)
        usleep(1000);
}

static const struct {
    const char *path, *body, *parts[5];
} cases[] = {
    {"/generate?latency_budget_ms=20",
     "{\"inputs\": \"a\", \"parameters\": {\"details\": true}}",
     {" 200 ", "\"generated_text\":\"x\"", "\"length\"", "\"outcome\":\"deadline\""}},
    {"/v1/completions",
     "{\"prompt\": \"a\", \"stream\": true, \"latency_budget_ms\": 20}",
     {"\"text\":\"x\"", "\"finish_reason\":\"length\"", "\"deadline\"}}\n\ndata: [DONE]\n\n"}},
    {"/generate?first_token_budget_ms=20",
     "{\"inputs\": \"silent\"}",
     {" 200 ", "\"generated_text\":\"\"", "\"first_token_ms\":null", "\"deadline\""}},
    {"/generate_stream",
     "{\"inputs\": \"busy\"}",
     {" 429 ", "Retry-After: 3\r", "x-should-retry: false", "\"error_type\":\"overloaded\""}},
    {"/estimate", "{\"inputs\": \"busy\"}", {" 200 ", "\"busy\",\"chunk_size\":null", ":2500,"}},
    {"/generate", "{\"inputs\": \"fails\"}", {" 500 ", "not finite", "\"generation\""}},
    {"/v1/chat/completions",
     "{\"messages\": [{\"role\": \"user\", \"content\": \"fails\"}], \"stream\": true}",
     {" 200 ", "\"content\":\"x\"", "data: {\"error\":{", "\"outcome\":\"failed\""}},
};

START_TEST(the_loop_replies_without_the_engine)
{
    read_reply(send_post(cases[_i].path, cases[_i].body));
    expect(cases[_i].parts);
}
END_TEST

START_TEST(a_first_token_in_time_lifts_its_deadline)
{
    int fd = send_post("/generate?first_token_budget_ms=1", "{\"inputs\": \"a\"}");
    wait_for_jobs(1);
    read_reply(send_post("/generate?latency_budget_ms=20", "{\"inputs\": \"a\"}"));
    wait_for_jobs(1);
    close(fd);
    wait_for_jobs(0);
}
END_TEST

START_TEST(a_deadline_holds_while_a_large_body_is_tokenized)
{
    CLEANUP(text_release) struct text_buffer body = {0};
    text_printf(&body, "{\"inputs\": \"t%10000s\", \"latency_budget_ms\": 20}", "");
    read_reply(send_post("/generate", body.data));
    sem_post(&tokenizer_gate);
    EXPECT(" 422 ", "\"min_budget_ms\":", "x-should-retry: false");
}
END_TEST

START_TEST(a_drain_that_runs_out_cuts_what_is_left)
{
    int fd = send_post("/generate", "{\"inputs\": \"a\"}");
    wait_for_jobs(1);
    raise(SIGINT);
    read_reply(fd);
    EXPECT(" 200 ", "\"generated_text\":\"x\"", "\"deadline\"");
}
END_TEST

/* The reply is whole, a 503, or broken off; never whole in form and short of something. */
START_TEST(any_allocation_may_fail)
{
    static const char *const bodies[] = {
        "{\"prompt\": [1], \"echo\": true, \"logprobs\": 1, \"stop\": \"z\"}",
        "{\"prompt\": \"ab\", \"echo\": true, \"logprobs\": 1, \"stream\": true}",
    };
    int failing = 0;
    do {
        allocations_left = ++failing;
        read_reply(send_post("/v1/completions?latency_budget_ms=2", bodies[_i]));
        if (strstr(reply, "\"budget\""))
            EXPECT("\"tokens\":[\"x\",\"x\"]", "\"token_logprobs\":[null,0]", "\"deadline\"");
        else if (*reply && !strstr(reply, "event-stream") && !strstr(reply, "x-should-retry"))
            EXPECT("Retry-After");
    } while (allocations_left == 0);
    ck_assert_int_gt(failing, 10);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("server");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, the_loop_replies_without_the_engine, 0, COUNT_OF(cases));
    tcase_add_test(tests, a_first_token_in_time_lifts_its_deadline);
    tcase_add_test(tests, a_deadline_holds_while_a_large_body_is_tokenized);
    tcase_add_test(tests, a_drain_that_runs_out_cuts_what_is_left);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 2);
    Suite *suite = suite_create("server");
    suite_add_tcase(suite, tests);
    return suite;
}
