#include "cli/bench_client.h"

#include "engine/base/clock.h"
#include "engine/base/process.h"

#include <curl/curl.h>
#include <math.h>
#include <string.h>

enum { MAX_REPLY_BYTES = 16 << 20, KEPT_CONNECTIONS = 4, MAX_WAIT_MS = 1000 };

struct client {
    CURLM *multi;
    struct curl_slist *headers;
    struct text_buffer completions_url, health_url;
};

void exchanges_free(struct exchange *exchanges, int count)
{
    for (int i = 0; i < count; i++) {
        text_release(&exchanges[i].body);
        text_release(&exchanges[i].reply);
    }
}

static int root_length(const char *url)
{
    static const char *const endings[] = {"/", "/completions", "/v1"};
    size_t length = strlen(url);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        size_t size = strlen(endings[i]);
        if (length > size && memcmp(url + length - size, endings[i], size) == 0)
            length -= size;
    }
    return (int)length;
}

static int add_header(struct client *client, const char *header, struct error *err)
{
    if (!strchr(header, ':') || strpbrk(header, "\r\n"))
        return error_set(err, -EINVAL, "a header must be one line of the form 'Name: value'");
    struct curl_slist *headers = curl_slist_append(client->headers, header);
    if (!headers)
        return error_memory(err);
    client->headers = headers;
    return 0;
}

int client_open(struct client **out, const char *url, const struct option_texts *headers,
                struct error *err)
{
    CLEANUP(client_close) struct client *client = calloc(1, sizeof *client);
    if (!client)
        return error_memory(err);
    client->multi = curl_multi_init();
    text_printf(&client->completions_url, "%.*s/v1/completions", root_length(url), url);
    text_printf(&client->health_url, "%.*s/health", root_length(url), url);
    if (!client->multi || client->completions_url.failed || client->health_url.failed)
        return error_memory(err);
    /* Some servers tie a thread to each idle connection, and would stall behind a burst's. */
    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)KEPT_CONNECTIONS);
    TRY(add_header(client, "Content-Type: application/json", err));
    TRY(add_header(client, "Expect:", err)); /* or a long body waits for a round trip */
    for (int i = 0; i < headers->count; i++)
        TRY(add_header(client, headers->items[i], err));
    raise_descriptor_limit();
    ask_for_short_slice(); /* or a server on the same cores would make the client itself late */
    *out = TAKE(client);
    return 0;
}

void client_close(struct client *client)
{
    curl_multi_cleanup(client->multi);
    curl_slist_free_all(client->headers);
    text_release(&client->completions_url);
    text_release(&client->health_url);
    free(client);
}

static size_t receive(char *bytes, size_t unit, size_t count, void *context)
{
    struct exchange *exchange = context;
    size_t size = unit * count;
    text_append(&exchange->reply, bytes, size);
    if (exchange->reply.failed || exchange->reply.size > MAX_REPLY_BYTES)
        return 0;
    if (exchange->first_text == 0 && memmem(bytes, size, "\"text\"", strlen("\"text\"")))
        exchange->first_text = clock_now() - exchange->sent;
    return size;
}

static int send_request(struct client *client, struct exchange *exchange, double due,
                        struct error *err)
{
    CURL *handle = exchange->handle = curl_easy_init();
    const char *url = (exchange->body.size ? client->completions_url : client->health_url).data;
    if (!handle || curl_easy_setopt(handle, CURLOPT_URL, url) ||
        curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https"))
        return error_memory(err);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, client->headers);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)ceil(1e3 * exchange->patience));
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, exchange);
    if (exchange->body.size)
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, exchange->body.data);
    exchange->sent = clock_now();
    exchange->lag = exchange->sent - due;
    return curl_multi_add_handle(client->multi, handle) ? error_memory(err) : 0;
}

static void hang_up(struct client *client, struct exchange *exchange)
{
    if (!exchange->handle)
        return;
    curl_multi_remove_handle(client->multi, exchange->handle);
    curl_easy_cleanup(TAKE(exchange->handle));
}

/* Returns how many completions ended. */
static int collect(struct client *client)
{
    double now = clock_now();
    int ended = 0, queued;
    for (CURLMsg *message; (message = curl_multi_info_read(client->multi, &queued));) {
        char *owner;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
        struct exchange *exchange = (struct exchange *)owner;
        exchange->elapsed = now - exchange->sent;
        exchange->abandoned = message->data.result == CURLE_OPERATION_TIMEDOUT;
        if (message->data.result == CURLE_OK)
            curl_easy_getinfo(exchange->handle, CURLINFO_RESPONSE_CODE, &exchange->status);
        else
            exchange->failure = curl_easy_strerror(message->data.result);
        ended += exchange->body.size > 0;
        hang_up(client, exchange);
    }
    return ended;
}

static int exchange_all(struct client *client, struct exchange *exchanges, int count,
                        struct error *err)
{
    int unfinished = 0, next = 0, running;
    for (int i = 0; i < count; i++)
        unfinished += exchanges[i].body.size > 0;
    for (double start = clock_now();;) {
        for (; unfinished && next < count && start + exchanges[next].start <= clock_now(); next++)
            TRY(send_request(client, &exchanges[next], start + exchanges[next].start, err));
        CURLMcode code = curl_multi_perform(client->multi, &running);
        unfinished -= collect(client);
        if (!unfinished && !running)
            return 0;
        double wait = unfinished && next < count ? start + exchanges[next].start - clock_now() : 1;
        int wait_ms = (int)ceil(CLAMP(1e3 * wait, 0, MAX_WAIT_MS));
        if (code || (code = curl_multi_poll(client->multi, NULL, 0, wait_ms, NULL)))
            return error_set(err, -EIO, "libcurl: %s", curl_multi_strerror(code));
    }
}

int client_run(struct client *client, struct exchange *exchanges, int count, struct error *err)
{
    int status = exchange_all(client, exchanges, count, err);
    for (int i = 0; i < count; i++)
        hang_up(client, &exchanges[i]);
    return status;
}
