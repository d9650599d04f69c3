/* The engine through engine.h, on the real model and on a CAT. Nothing here is timed. */
#include "engine/engine.h"
#include "tests/unit/suite.h"

#include <semaphore.h>
#include <string.h>

enum { LONGEST = 1024, CROWD = 6 };

struct reply {
    int count, prompt_scores;
    struct scored_token tokens[LONGEST], best[LONGEST];
    char text[16 * LONGEST];
    enum engine_finish finish;
    struct job_progress progress;
};

static const struct subject {
    const char *model; /* under tests/data; NULL for the real one */
    int chunk_size, prompt_tokens, cached_tokens;
} SUBJECTS[] = {{NULL, 1, 420, 384}, {NULL, 8, 420, 384}, {"conformance/cat", 4, 200, 0}};

static struct engine *engine;
static sem_t news;
static struct error err;

static void wake(void *context)
{
    sem_post(context);
}

static struct engine_options options_for(const struct subject *subject, int threads, size_t memory)
{
    struct engine_options options = {
        .model = subject->model ? test_data(subject->model) : getenv("CATD_TEST_MODEL"),
        .threads = threads,
        .memory = memory,
        .chunk_sizes = {subject->chunk_size},
        .chunk_size_count = 1,
        .wake = wake,
        .wake_context = &news,
    };
    ck_assert_msg(options.model, "CATD_TEST_MODEL must name SmolLM2-135M-Instruct's folder");
    return options;
}

static void close_engine(void)
{
    engine_close(engine);
    engine = NULL;
}

static void open_engine(const struct subject *subject, int threads, size_t memory)
{
    close_engine();
    sem_init(&news, 0, 0);
    struct engine_options options = options_for(subject, threads, memory);
    ck_assert_ok(engine_open(&engine, &options, &err), err);
}

/* Valid until 2 * CROWD more have been made. */
static struct tokens *prompt_of(int count, int which)
{
    static int32_t ids[2 * CROWD][LONGEST];
    static struct tokens prompts[2 * CROWD];
    static int made;
    int slot = made++ % (2 * CROWD), words = MIN(engine_info(engine)->vocabulary - 20, 4000);
    for (int i = 0; i < count; i++)
        ids[slot][i] = 20 + (which * 131 + i * i % 97 * 37) % words;
    prompts[slot] = (struct tokens){ids[slot], count};
    return &prompts[slot];
}

static struct engine_request request_for(const struct tokens *prompt, int new_tokens)
{
    struct engine_request request = {
        .prompts = prompt,
        .prompt_count = 1,
        .max_new_tokens = new_tokens,
        .ignore_end_tokens = true,
        .sampling = SAMPLING_GREEDY,
        .score_reply = true,
        .top_logprobs = 2,
        .arrival = clock_now(),
    };
    request.sampling.temperature = 0.9F;
    request.sampling.seed = 7;
    return request;
}

static struct job *submit(struct engine_request request)
{
    struct job *job = NULL;
    struct engine_plan plan;
    ck_assert_ok(engine_submit(&job, &plan, engine, &request, &err), err);
    ck_assert_int_eq(plan.verdict, ENGINE_ADMITTED);
    return job;
}

static void note_event(struct reply *reply, const struct engine_event *event)
{
    ck_assert_int_eq(reply->finish, FINISH_NONE);
    reply->finish = event->finish;
    reply->prompt_scores += event->in_prompt;
    strncat(reply->text, event->text.data, event->text.size);
    if (event->token.id < 0)
        return;
    reply->best[reply->count] = event->top[0];
    reply->tokens[reply->count++] = event->token;
}

/* Takes events until the first reply has so many tokens, or all have ended. */
static void follow(struct reply *replies, struct job *job, int tokens)
{
    while (replies->count < tokens && job_progress(job).unfinished) {
        struct engine_event event;
        if (job_next(job, &event))
            note_event(&replies[event.prompt], &event);
        else
            sem_wait(&news);
    }
    replies->progress = job_progress(job);
}

static struct reply finish(struct job *job)
{
    struct reply reply = {0};
    follow(&reply, job, INT_MAX);
    job_release(job);
    return reply;
}

static struct reply generate(const struct tokens *prompt, int new_tokens)
{
    return finish(submit(request_for(prompt, new_tokens)));
}

static void expect_prefix(const struct reply *part, const struct reply *whole)
{
    ck_assert_mem_eq(part->tokens, whole->tokens, part->count * sizeof *part->tokens);
    ck_assert_mem_eq(part->best, whole->best, part->count * sizeof *part->best);
    ck_assert_mem_eq(part->text, whole->text, strlen(part->text));
}

static void expect_same(struct reply reply, const struct reply *expected)
{
    ck_assert_int_eq(reply.count, expected->count);
    ck_assert_str_eq(reply.text, expected->text);
    expect_prefix(&reply, expected);
}

START_TEST(the_same_bytes_alone_cached_in_a_crowd_and_on_any_threads)
{
    const struct subject *subject = &SUBJECTS[_i];
    int length = subject->prompt_tokens;
    open_engine(subject, 1, 0);
    struct reply alone = generate(prompt_of(length, 0), 16);
    ck_assert_int_eq(alone.count, 16);
    ck_assert_int_eq(alone.finish, FINISH_LENGTH);
    ck_assert_int_eq(alone.progress.cached_tokens, 0);
    struct reply cached = generate(prompt_of(length, 0), 16);
    ck_assert_int_eq(cached.progress.cached_tokens, subject->cached_tokens);
    expect_same(cached, &alone);

    open_engine(subject, 5, 0);
    struct job *crowd[CROWD];
    for (int i = 0; i < CROWD; i++)
        crowd[i] = submit(request_for(prompt_of(10 + 23 * i, 1 + i), 30));
    struct engine_request budgeted = request_for(prompt_of(length, 0), 16);
    budgeted.deadline = clock_now() + 1e4;
    expect_same(finish(submit(budgeted)), &alone);
    for (int i = 0; i < CROWD; i++)
        ck_assert_int_eq(finish(crowd[i]).count, 30);
}
END_TEST

static size_t least_memory(const struct subject *subject)
{
    struct engine_options options = options_for(subject, 2, 1);
    ck_assert_int_eq(engine_open(&engine, &options, &err), -ENOMEM);
    const char *named = strstr(err.message, "the least that works is ");
    ck_assert_msg(named, "%s", err.message);
    return strtoul(named + strlen("the least that works is "), NULL, 10) << 20;
}

START_TEST(a_preempted_sequence_gives_the_same_bytes)
{
    const struct subject *subject = &SUBJECTS[_i];
    open_engine(subject, 2, least_memory(subject));

    struct reply expected = generate(prompt_of(250, 0), 60), reply = {0};
    /* The one with a budget needs the other's pages. */
    struct job *victim = submit(request_for(prompt_of(250, 0), 60));
    follow(&reply, victim, 10);
    struct engine_request urgent = request_for(prompt_of(380, 2), 2);
    urgent.deadline = clock_now() + 1e4;
    ck_assert_int_eq(finish(submit(urgent)).count, 2);
    follow(&reply, victim, INT_MAX);
    expect_same(reply, &expected);
    job_release(victim);

    struct engine_request too_long = request_for(prompt_of(LONGEST, 3), 1);
    if (subject->chunk_size == 1) {
        ck_assert_int_eq(engine_submit(&victim, &(struct engine_plan){0}, engine, &too_long, &err),
                         -EINVAL);
        ck_assert_ptr_nonnull(strstr(err.message, "memory holds"));
    }
}
END_TEST

START_TEST(a_cut_ends_at_once_with_the_start_of_the_same_text)
{
    open_engine(SUBJECTS, 2, 0);
    struct job *job = submit(request_for(prompt_of(40, 0), 900));
    struct reply cut = {0};
    follow(&cut, job, 5);
    job_cut(job);
    for (struct engine_event event; job_next(job, &event);)
        note_event(&cut, &event);
    ck_assert_int_eq(cut.finish, FINISH_CUT);
    ck_assert_int_eq(job_progress(job).unfinished, 0);
    job_release(job);
    struct reply longer = generate(prompt_of(40, 0), cut.count + 3);
    expect_prefix(&cut, &longer);
}
END_TEST

START_TEST(released_jobs_stop_and_free_their_pages)
{
    open_engine(SUBJECTS, 2, 0);
    struct job *decoding = submit(request_for(prompt_of(70, 0), 900));
    follow(&(struct reply){0}, decoding, 2);
    struct job *reading = submit(request_for(prompt_of(LONGEST, 1), 900));
    struct job *queued = submit(request_for(prompt_of(LONGEST, 2), 900));
    while (job_progress(reading).started <= 0)
        sem_wait(&news);
    ck_assert_uint_gt(engine_stats(engine).used_bytes, 0);
    job_release(queued);
    job_release(reading);
    job_release(decoding);
    struct engine_stats before = engine_stats(engine);
    ck_assert_int_eq(before.running + before.waiting, 0);
    generate(prompt_of(1, 3), 1);
    struct engine_stats after = engine_stats(engine);
    ck_assert_uint_le(after.steps, before.steps + 2);
    ck_assert_uint_eq(after.used_bytes, 0);
    ck_assert_uint_gt(after.cached_bytes, 0);
}
END_TEST

START_TEST(scoring_a_reply_as_a_prompt_gives_its_log_probabilities)
{
    open_engine(&SUBJECTS[2 * _i], 2, 0);
    struct tokens *prompt = prompt_of(30, 0);
    struct reply reply = generate(prompt, 12);
    for (int i = 0; i < reply.count; i++)
        prompt->ids[prompt->count++] = reply.tokens[i].id;
    struct engine_request request = request_for(prompt, 0);
    request.score_prompt = true;
    struct reply scores = finish(submit(request));
    ck_assert_int_eq(scores.finish, FINISH_LENGTH);
    ck_assert_int_eq(scores.count, 41);
    ck_assert_int_eq(scores.prompt_scores, 41);
    ck_assert_str_eq(scores.text, "");
    ck_assert_mem_eq(scores.tokens + 29, reply.tokens, 12 * sizeof *reply.tokens);
}
END_TEST

START_TEST(a_list_ends_each_reply_in_its_own_way)
{
    open_engine(SUBJECTS, 2, 0);
    struct tokens prompts[2];
    struct chat_message question = {text_of("user"), text_of("What is the capital of France?")};
    ck_assert_ok(engine_tokenize_chat(&prompts[0], engine, &question, 1, &err), err);
    ck_assert_ok(engine_tokenize(&prompts[1], engine, text_of("1, 2, 3, 4,"), true, &err), err);
    struct engine_request request = request_for(prompts, 200);
    request.prompt_count = 2;
    request.sampling = SAMPLING_GREEDY;
    request.ignore_end_tokens = false;
    request.stops = &(struct text){", 7", 3};
    request.stop_count = 1;
    struct job *job = submit(request);
    static struct reply replies[2];
    follow(replies, job, INT_MAX);
    ck_assert_int_eq(replies[0].finish, FINISH_END_TOKEN);
    ck_assert_ptr_nonnull(strstr(replies[0].text, "Paris"));
    ck_assert_ptr_null(strstr(replies[0].text, "<|"));
    ck_assert_int_eq(replies[1].finish, FINISH_STOP_STRING);
    ck_assert_str_eq(replies[1].text, " 5, 6");
    job_release(job);
    free(prompts[0].ids);
    free(prompts[1].ids);
}
END_TEST

START_TEST(a_lists_first_token_waits_for_every_prompt)
{
    open_engine(SUBJECTS, 2, 0);
    struct tokens prompts[] = {*prompt_of(5, 0), *prompt_of(LONGEST, 1)};
    struct engine_request request = request_for(prompts, -1);
    request.prompt_count = 2;
    request.longest_reply = 3;
    struct job *job = submit(request);
    static struct reply replies[2];
    while (job_progress(job).first_token == 0)
        sem_wait(&news);
    job_cut(job);
    follow(replies, job, INT_MAX);
    ck_assert_int_eq(replies[0].count, 3);
    ck_assert_int_gt(replies[1].count, 0);
    job_release(job);
}
END_TEST

static void expect_invalid(struct engine_request request, const char *cause)
{
    struct job *job = NULL;
    ck_assert_int_eq(engine_submit(&job, &(struct engine_plan){0}, engine, &request, &err),
                     -EINVAL);
    ck_assert_msg(strstr(err.message, cause), "%s", err.message);
}

START_TEST(what_can_never_run_is_refused_by_name)
{
    open_engine(&SUBJECTS[2], 1, 0);
    int context = engine_info(engine)->context;
    CLEANUP(free) int32_t *ids = calloc(context + 1, sizeof *ids);
    expect_invalid(request_for(&(struct tokens){ids, 0}, 1), "empty");
    expect_invalid(request_for(&(struct tokens){ids, context + 1}, 1), "context holds");
    expect_invalid(request_for(&(struct tokens){ids, context}, 1), "no room");
    ck_assert_int_eq(generate(&(struct tokens){ids, context - 3}, 50).count, 3);
    ids[0] = -1;
    expect_invalid(request_for(&(struct tokens){ids, 1}, 1), "vocabulary");
    struct engine_request request = request_for(prompt_of(5, 0), 1);
    request.chunk_size = 8;
    expect_invalid(request, "chunk_size 8");

    request.chunk_size = 0;
    request.deadline = request.arrival;
    struct engine_plan plan;
    struct engine_forecast forecasts[ENGINE_MAX_CHUNK_SIZES];
    ck_assert_ok(engine_estimate(&plan, forecasts, engine, &request, &err), err);
    ck_assert_int_eq(plan.verdict, ENGINE_IMPOSSIBLE);
    ck_assert_double_gt(plan.min_budget, forecasts[0].first_token);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("engine");
    TCase *tests = tcase_create("engine");
    tcase_add_checked_fixture(tests, NULL, close_engine);
    tcase_add_loop_test(tests, the_same_bytes_alone_cached_in_a_crowd_and_on_any_threads, 0,
                        COUNT_OF(SUBJECTS));
    tcase_add_loop_test(tests, a_preempted_sequence_gives_the_same_bytes, 0, 2);
    tcase_add_test(tests, a_cut_ends_at_once_with_the_start_of_the_same_text);
    tcase_add_test(tests, released_jobs_stop_and_free_their_pages);
    tcase_add_loop_test(tests, scoring_a_reply_as_a_prompt_gives_its_log_probabilities, 0, 2);
    tcase_add_test(tests, a_list_ends_each_reply_in_its_own_way);
    tcase_add_test(tests, a_lists_first_token_waits_for_every_prompt);
    tcase_add_test(tests, what_can_never_run_is_refused_by_name);
    suite_add_tcase(suite, tests);
    return suite;
}
