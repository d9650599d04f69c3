#include "engine/checkpoint/digest.h"
#include "engine/hub/hub.h"
#include "tests/unit/mock_hub.h"
#include "tests/unit/scratch.h"

#include <glob.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOLDER "cache/models/owner/name"
#define HF_FOLDER "hf/hub/models--owner--name"

static struct error err;
static char path[PATH_MAX];
static long weights_size;
static double last_done, last_total;
static int warnings;

static void note_progress(void *context, const char *task, double done, double total)
{
    ck_assert(*task && done <= total);
    last_done = done;
    last_total = total;
    if (context && strstr(task, "model.safetensors"))
        raise(SIGKILL);
}

static void note_warning(void *context, const char *message)
{
    (void)context;
    warnings += strstr(message, "Hugging Face cache") != NULL;
}

static int find(const char *model)
{
    static const struct reporter reporter = {note_progress, note_warning, NULL};
    return hub_find_model(path, model, "cache", &reporter, &err);
}

static void set_up(void)
{
    static const char *const unset[] = {
        "HF_TOKEN",   "HF_HUB_CACHE",    "HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT",
        "CATD_CACHE", "CACHE_DIRECTORY", "XDG_CACHE_HOME"};
    for (size_t i = 0; i < COUNT_OF(unset); i++)
        unsetenv(unset[i]);
    setenv("HF_HOME", "hf", 1);
    setenv("no_proxy", "127.0.0.1", 1);
    scratch_copy("origin", test_data("families/llama3"));
    CLEANUP(text_release) struct text_buffer weights = scratch_read("origin/model.safetensors");
    weights_size = (long)weights.size;
    mock_hub_start();
}

static void assert_copied(const char *name)
{
    char theirs[PATH_MAX], ours[PATH_MAX];
    snprintf(theirs, sizeof theirs, "origin/%s", name);
    snprintf(ours, sizeof ours, FOLDER "/%s", name);
    CLEANUP(text_release) struct text_buffer a = scratch_read(theirs);
    CLEANUP(text_release) struct text_buffer b = scratch_read(ours);
    ck_assert_msg(a.size == b.size && !memcmp(a.data, b.data, a.size), "%s differs", name);
}

static bool exists(const char *pattern)
{
    glob_t found;
    bool any = glob(pattern, 0, NULL, &found) == 0;
    globfree(&found);
    return any;
}

static void assert_downloads(void)
{
    ck_assert_ok(find("owner/name"), err);
    ck_assert_str_eq(path, FOLDER);
    assert_copied("model.safetensors");
    assert_copied("tokenizer.json");
    assert_copied("config.json");
    ck_assert(!exists(FOLDER "/.*.part"));
}

START_TEST(a_whole_model_needs_no_network)
{
    scratch_write_text("origin/chat_template.jinja", "");
    scratch_write_text("origin/tokenizer_config.json", "{}");
    assert_downloads();
    assert_copied("chat_template.jinja");
    assert_copied("tokenizer_config.json");
    assert_copied("generation_config.json");
    ck_assert(last_done == weights_size && last_total == weights_size);
    mock_hub.requests = 0;
    assert_downloads();
    ck_assert_int_eq(mock_hub.requests, 0);
}
END_TEST

START_TEST(only_a_damaged_file_is_downloaded_again)
{
    assert_downloads();
    ck_assert_int_eq(truncate(FOLDER "/tokenizer.json", 10), 0);
    unlink("origin/generation_config.json");
    assert_downloads();
    ck_assert_int_eq(mock_hub.weight_bytes, weights_size);
    ck_assert(!exists(FOLDER "/generation_config.json"));
}
END_TEST

START_TEST(shards_come_from_the_index_and_stay_in_the_folder)
{
    unlink("origin/model.safetensors");
    ck_assert_refused(find("owner/name"), err, "has neither model.safetensors");
    scratch_copy("origin", test_data("families/qwen2"));
    scratch_replace("origin/model.safetensors.index.json", "\"model-", "\"../model-");
    ck_assert_refused(find("owner/name"), err, "not a file in the model's folder");
    scratch_copy("origin", test_data("families/qwen2"));
    ck_assert_ok(find("owner/name"), err);
    assert_copied("model-00001-of-00003.safetensors");
    assert_copied("model-00003-of-00003.safetensors");
}
END_TEST

START_TEST(dropped_connections_are_resumed)
{
    mock_hub.cuts = 8;
    mock_hub.outages = 2;
    assert_downloads();
    ck_assert_int_eq(mock_hub.cuts, 0);
    ck_assert_int_eq(mock_hub.weight_bytes, weights_size);
}
END_TEST

START_TEST(a_stalled_connection_is_replaced)
{
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    mock_hub.stalls = 1;
    assert_downloads();
    ck_assert_int_eq(mock_hub.stalls, 0);
}
END_TEST

START_TEST(a_server_that_cannot_resume_starts_over)
{
    mock_hub.cuts = 1;
    mock_hub.ignores_ranges = mock_hub.cdn_refuses_head = true;
    assert_downloads();
}
END_TEST

START_TEST(wrong_bytes_never_get_the_name)
{
    mock_hub.corruptions = 100;
    ck_assert_refused(find("owner/name"), err, "model.safetensors: its hash is");
    mock_hub.corruptions = 0;
    mock_hub.surpluses = 100;
    ck_assert_refused(find("owner/name"), err, "longer than");
    ck_assert(!exists(FOLDER "/model.safetensors") && !exists(FOLDER "/.*.part"));
    mock_hub.surpluses = 0;
    mock_hub.corruptions = 1;
    assert_downloads();
}
END_TEST

START_TEST(a_full_disk_loses_nothing)
{
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, RLIM_INFINITY}), 0);
    ck_assert_refused(find("owner/name"), err, "cannot write");
    ck_assert(!exists(FOLDER "/model.safetensors") && exists(FOLDER "/.*.part"));
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}), 0);
    assert_downloads();
}
END_TEST

START_TEST(a_killed_download_is_carried_on)
{
    mock_hub_stop(); /* a process with threads cannot fork safely */
    pid_t child = fork();
    mock_hub_start();
    if (child == 0) {
        const struct reporter killer = {note_progress, NULL, &child};
        _exit(hub_find_model(path, "owner/name", "cache", &killer, &err));
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    assert_downloads();
    ck_assert_int_lt(mock_hub.weight_bytes, weights_size);
}
END_TEST

/* A server answers 416 to a request for the bytes after the last. */
START_TEST(a_download_killed_after_its_last_byte_is_not_resumed)
{
    char hash[SHA256_DIGITS + 1], part[PATH_MAX];
    CLEANUP(text_release) struct text_buffer weights = scratch_read("origin/model.safetensors");
    ck_assert_ok(digest_bytes(hash, weights.data, weights.size, &err), err);
    snprintf(part, sizeof part, FOLDER "/.%s.part", hash);
    scratch_write(part, weights.data, weights.size);
    scratch_write_text(FOLDER "/.0123.part", "left from another commit");
    mock_hub.cuts = 1; /* any GET would use it up */
    assert_downloads();
    ck_assert_int_eq(mock_hub.cuts, 1);
}
END_TEST

START_TEST(a_redirect_cannot_leave_http)
{
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1", 1);
    mock_hub.redirects_to_ftp = true;
    ck_assert_refused(find("owner/name"), err, "\"ftp\"");
}
END_TEST

static void *find_alongside(void *status)
{
    char found[PATH_MAX];
    struct error own;
    *(int *)status = hub_find_model(found, "owner/name", "cache", NULL, &own);
    return NULL;
}

/* flock() keeps two openings of a file apart whether or not one process made both. */
START_TEST(two_at_once_download_once)
{
    mock_hub.cuts = 3;
    pthread_t thread;
    int status = -1;
    ck_assert_int_eq(pthread_create(&thread, NULL, find_alongside, &status), 0);
    assert_downloads();
    pthread_join(thread, NULL);
    ck_assert_int_eq(status, 0);
    ck_assert_int_eq(mock_hub.weight_bytes, weights_size);
}
END_TEST

START_TEST(all_files_come_from_one_commit)
{
    mock_hub.commit_moves_at = 4;
    assert_downloads();
    CLEANUP(text_release) struct text_buffer manifest = scratch_read(FOLDER "/.model.manifest");
    ck_assert(strstr(manifest.data, "0000000000000000000000000000000000000001"));
}
END_TEST

START_TEST(the_token_goes_to_the_hub_alone)
{
    mock_hub.token = "secret";
    ck_assert_refused(find("owner/name"), err, "set HF_TOKEN");
    setenv("HF_TOKEN", "secret\r\nX-Other: 1", 1);
    ck_assert_refused(find("owner/name"), err, "HF_TOKEN holds");
    setenv("HF_TOKEN", "secret\r\n", 1);
    assert_downloads();
    ck_assert_int_eq(mock_hub.tokens_at_cdn, 0);
}
END_TEST

START_TEST(a_model_that_cannot_run_is_refused_before_its_weights)
{
    scratch_replace("origin/config.json", "silu", "gelu");
    ck_assert_refused(find("owner/name"), err, "gelu");
    ck_assert_int_eq(mock_hub.weight_bytes, 0);
}
END_TEST

START_TEST(a_failing_hub_is_explained)
{
    ck_assert_refused(find("owner/other"), err, "no such model");
    unlink("origin/tokenizer.json");
    ck_assert_refused(find("owner/name"), err, "tokenizer.json: not found");
    mock_hub.hides_hashes = true;
    ck_assert_refused(find("owner/name"), err, "lacks the file's hash");
    mock_hub.outages = 100;
    ck_assert_refused(find("owner/name"), err, "HTTP 503");
    setenv("HF_ENDPOINT", "origin", 1);
    ck_assert_refused(find("owner/name"), err, "HF_ENDPOINT");
}
END_TEST

START_TEST(a_sound_file_in_the_hugging_face_cache_is_reused)
{
    char hash[SHA256_DIGITS + 1], blob[PATH_MAX];
    CLEANUP(text_release) struct text_buffer weights = scratch_read("origin/model.safetensors");
    ck_assert_ok(digest_bytes(hash, weights.data, weights.size, &err), err);
    snprintf(blob, sizeof blob, HF_FOLDER "/blobs/%s", hash);
    weights.data[9999] = (char)(weights.data[9999] ^ _i);
    scratch_write(blob, weights.data, weights.size);
    assert_downloads();
    ck_assert_int_eq(mock_hub.weight_bytes, _i ? weights_size : 0);
}
END_TEST

START_TEST(offline_the_hugging_face_cache_serves_as_it_is)
{
    setenv("HF_HUB_OFFLINE", "True", 1);
    ck_assert_refused(find("owner/name"), err, "HF_HUB_OFFLINE");
    scratch_write_text(HF_FOLDER "/refs/main", "abc123\n");
    scratch_copy(HF_FOLDER "/snapshots/abc123", "origin");
    ck_assert_ok(find("owner/name"), err);
    ck_assert_str_eq(path, HF_FOLDER "/snapshots/abc123");
    ck_assert(warnings == 1 && mock_hub.requests == 0);
}
END_TEST

START_TEST(the_hugging_face_cache_stands_in_for_a_hub_that_is_down)
{
    /* A port of our own on which nothing listens. */
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(!bind(fd, (void *)&address, size) && !getsockname(fd, (void *)&address, &size));
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d", ntohs(address.sin_port));
    setenv("HF_ENDPOINT", endpoint, 1);
    ck_assert_refused(find("owner/name"), err, "connect");
    scratch_write_text(HF_FOLDER "/refs/main", "abc123");
    scratch_copy(HF_FOLDER "/snapshots/abc123", "origin");
    ck_assert_ok(hub_find_file(path, "owner/name", "tokenizer.json", "cache", NULL, &err), err);
    ck_assert_str_eq(path, HF_FOLDER "/snapshots/abc123/tokenizer.json");
    close(fd);
}
END_TEST

START_TEST(a_path_is_never_sent_to_the_hub)
{
    static const char *const missing[] = {"model", "./a",         "/no/where",   "../a",
                                          "a/b/c", "a/b/",        "a/..",        "~/a",
                                          "a/b c", "runs/cat.pt", "origin/typo", ""};
    for (size_t i = 0; i < COUNT_OF(missing); i++)
        ck_assert_refused(find(missing[i]), err, "o such file");
    ck_assert_ok(find("origin"), err);
    ck_assert_str_eq(path, "origin");
    ck_assert_refused(hub_find_file(path, "owner/name", "../x", "cache", NULL, &err), err,
                      "not a file");
    ck_assert_refused(find("https://huggingface.co/../x"), err, "OWNER/NAME");
    ck_assert(mock_hub.requests == 0 && !exists("cache"));
}
END_TEST

START_TEST(an_address_names_a_model_or_a_file)
{
    ck_assert_ok(find("https://huggingface.co/owner/name/tree/main"), err);
    ck_assert_str_eq(path, FOLDER);
    ck_assert_ok(
        find("https://huggingface.co/owner/name/resolve/main/tokenizer.json?download=true"), err);
    ck_assert(!strcmp(path, "cache/files/owner/name/tokenizer.json") && exists(path));
    ck_assert_refused(find("https://huggingface.co/owner/name/tree/v2"), err, "main branch");
}
END_TEST

START_TEST(the_cache_folder_follows_the_environment)
{
    static const char *const rising[][2] = {
        {"HOME", "/x/.cache/catd"}, {"XDG_CACHE_HOME", "/x/catd"}, {"CACHE_DIRECTORY", "/x"}};
    unsetenv("HOME");
    ck_assert_refused(hub_cache_folder(path, NULL, &err), err, "CATD_CACHE");
    for (size_t i = 0; i < COUNT_OF(rising); i++) {
        setenv(rising[i][0], "/x", 1);
        ck_assert_ok(hub_cache_folder(path, NULL, &err), err);
        ck_assert_str_eq(path, rising[i][1]);
    }
    setenv("CATD_CACHE", "/y", 1);
    ck_assert(hub_cache_folder(path, NULL, &err) == 0 && !strcmp(path, "/y"));
    ck_assert(hub_cache_folder(path, "/z", &err) == 0 && !strcmp(path, "/z"));
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("hub", &tests);
    tcase_add_checked_fixture(tests, set_up, mock_hub_stop);
    tcase_add_test(tests, a_whole_model_needs_no_network);
    tcase_add_test(tests, only_a_damaged_file_is_downloaded_again);
    tcase_add_test(tests, shards_come_from_the_index_and_stay_in_the_folder);
    tcase_add_test(tests, dropped_connections_are_resumed);
    tcase_add_test(tests, a_stalled_connection_is_replaced);
    tcase_add_test(tests, a_server_that_cannot_resume_starts_over);
    tcase_add_test(tests, wrong_bytes_never_get_the_name);
    tcase_add_test(tests, a_full_disk_loses_nothing);
    tcase_add_test(tests, a_killed_download_is_carried_on);
    tcase_add_test(tests, a_download_killed_after_its_last_byte_is_not_resumed);
    tcase_add_test(tests, a_redirect_cannot_leave_http);
    tcase_add_test(tests, two_at_once_download_once);
    tcase_add_test(tests, all_files_come_from_one_commit);
    tcase_add_test(tests, the_token_goes_to_the_hub_alone);
    tcase_add_test(tests, a_model_that_cannot_run_is_refused_before_its_weights);
    tcase_add_test(tests, a_failing_hub_is_explained);
    tcase_add_loop_test(tests, a_sound_file_in_the_hugging_face_cache_is_reused, 0, 2);
    tcase_add_test(tests, offline_the_hugging_face_cache_serves_as_it_is);
    tcase_add_test(tests, the_hugging_face_cache_stands_in_for_a_hub_that_is_down);
    tcase_add_test(tests, a_path_is_never_sent_to_the_hub);
    tcase_add_test(tests, an_address_names_a_model_or_a_file);
    tcase_add_test(tests, the_cache_folder_follows_the_environment);
    return suite;
}
