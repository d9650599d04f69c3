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

static sem_t ready, tokenizer_gate, at_gate;
static struct engine engine = {
    .tokenizer_gate = &tokenizer_gate, .at_gate = &at_gate, .wake = server_wake};
static struct server *server;
static pthread_t loop;
static char reply[1 << 14];

static void on_ready(void *context)
{
    sem_post(context);
}

static void *run(void *unused)
{
    struct error err;
    ck_assert_ok(server_run(server, &engine, &err), err);
    return unused;
}

static void start(void)
{
    struct error err;
    struct server_options options = {.listen = "127.0.0.1:0",
                                     .drain_time = 0.05,
                                     .hooks = {.ready = on_ready, .context = &ready}};
    sem_init(&ready, 0, 0);
    sem_init(&at_gate, 0, 0);
    sem_init(&tokenizer_gate, 0, 0);
    ck_assert_ok(server_open(&server, &options, &err), err);
    engine.wake_context = server;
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
    text_printf(&body, "{\"inputs\": \"t%*s\", \"latency_budget_ms\": 20}", _i ? 300000 : 10000,
                "");
    read_reply(send_post("/generate", body.data));
    sem_post(&tokenizer_gate);
    EXPECT(" 422 ", "\"min_budget_ms\":", "x-should-retry: false");
}
END_TEST

START_TEST(a_deadline_holds_beside_a_flood_of_tokens)
{
    int fd = send_post("/generate", "{\"inputs\": \"gush\"}");
    wait_for_jobs(1);
    read_reply(send_post("/generate?latency_budget_ms=20", "{\"inputs\": \"a\"}"));
    EXPECT(" 200 ", "\"deadline\"");
    close(fd);
    wait_for_jobs(0);
}
END_TEST

/* There are more of them than the pool has threads, and none ends until the gate opens. */
START_TEST(huge_bodies_leave_the_pool_to_others)
{
    CLEANUP(text_release) struct text_buffer huge = {0};
    CLEANUP(text_release) struct text_buffer large = {0};
    text_printf(&huge, "{\"prompt\": \"t\"}%300000s", "");
    text_printf(&large, "{\"prompt\": \"a\"}%10000s", "");
    int waiting[8];
    for (size_t i = 0; i < COUNT_OF(waiting); i++) {
        waiting[i] = send_post("/tokenize", huge.data);
        read_reply(send_post("/tokenize", large.data));
        EXPECT("[97]");
    }
    close(waiting[0]);
    close(waiting[1]);
    for (size_t i = 0; i < COUNT_OF(waiting); i++)
        sem_post(&tokenizer_gate);
    for (size_t i = 2; i < COUNT_OF(waiting); i++) {
        read_reply(waiting[i]);
        EXPECT("[116]");
    }
}
END_TEST

/* A spinning loop never stops adding to its time, and this would run into the time-out. */
START_TEST(the_loop_sleeps_while_a_stream_waits_for_tokens)
{
    int fd = send_post("/generate_stream", "{\"inputs\": \"a\"}");
    wait_for_jobs(1);
    clockid_t clock;
    ck_assert_int_eq(pthread_getcpuclockid(loop, &clock), 0);
    struct timespec before, after;
    do {
        clock_gettime(clock, &before);
        usleep(100000);
        clock_gettime(clock, &after);
    } while (before.tv_nsec != after.tv_nsec);
    shutdown(fd, SHUT_WR); /* a half-close is a departure too */
    wait_for_jobs(0);
    close(fd);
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

START_TEST(a_drain_that_runs_out_refuses_what_has_not_begun)
{
    CLEANUP(text_release) struct text_buffer body = {0};
    text_printf(&body, "{\"prompt\": [\"t\", \"t\"]}%10000s", "");
    int fd = send_post("/v1/completions", body.data);
    sem_wait(&at_gate);
    raise(SIGINT);
    read_reply(fd);
    EXPECT(" 503 ", "Retry-After", "stopping");
    sem_post(&tokenizer_gate); /* once: the second prompt must not be tokenized */
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests = tcase_create("server");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, the_loop_replies_without_the_engine, 0, COUNT_OF(cases));
    tcase_add_test(tests, a_first_token_in_time_lifts_its_deadline);
    tcase_add_loop_test(tests, a_deadline_holds_while_a_large_body_is_tokenized, 0, 2);
    tcase_add_test(tests, a_deadline_holds_beside_a_flood_of_tokens);
    tcase_add_test(tests, huge_bodies_leave_the_pool_to_others);
    tcase_add_test(tests, the_loop_sleeps_while_a_stream_waits_for_tokens);
    tcase_add_test(tests, a_drain_that_runs_out_refuses_what_has_not_begun);
    tcase_add_test(tests, a_drain_that_runs_out_cuts_what_is_left);
    Suite *suite = suite_create("server");
    suite_add_tcase(suite, tests);
    return suite;
}
