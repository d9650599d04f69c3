#include "tests/unit/mock_hub.h"

#include "engine/base/macros.h"
#include "engine/checkpoint/digest.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <microhttpd.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FAULT_AFTER = 30000 }; /* bytes of a reply */

struct mock_hub mock_hub;
static struct MHD_Daemon *hub, *cdn;
static atomic_bool stopping;

struct body {
    int fd;
    off_t start;
    bool counted, cut, stalls, corrupt;
};

static bool take(atomic_int *faults)
{
    return *faults > 0 && (*faults)-- > 0;
}

static int port_of(struct MHD_Daemon *daemon)
{
    return MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
}

static ssize_t read_body(void *context, uint64_t position, char *out, size_t room)
{
    const struct body *body = context;
    if ((body->cut || body->stalls) && position >= FAULT_AFTER) {
        while (body->stalls && !stopping)
            usleep(1000);
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t size = MIN(room, FAULT_AFTER);
    memset(out, 0, size);
    ssize_t got = pread(body->fd, out, size, body->start + (off_t)position);
    *out = (char)(*out ^ body->corrupt);
    mock_hub.weight_bytes += body->counted ? got : 0;
    return got > 0 ? got : 1;
}

static void free_body(void *context)
{
    close(((struct body *)context)->fd);
    free(context);
}

static struct MHD_Response *body_response(struct body body, off_t size)
{
    struct body *kept = malloc(sizeof body);
    *kept = body;
    return MHD_create_response_from_callback(size, FAULT_AFTER, read_body, kept, free_body);
}

__attribute__((format(printf, 3, 4))) static void
add_header(struct MHD_Response *response, const char *name, const char *format, ...)
{
    char value[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    MHD_add_response_header(response, name, value);
}

static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status,
                             struct MHD_Response *response)
{
    response = response ?: MHD_create_response_from_buffer(0, "", MHD_RESPMEM_PERSISTENT);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static int open_origin(off_t *size, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "origin/%s", name);
    struct stat about;
    *size = stat(path, &about) ? 0 : about.st_size;
    return open(path, O_RDONLY);
}

static enum MHD_Result answer_as_cdn(struct MHD_Connection *connection, const char *name, bool get)
{
    mock_hub.tokens_at_cdn +=
        !!MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
    if (!get && mock_hub.cdn_refuses_head)
        return reply(connection, MHD_HTTP_FORBIDDEN, NULL);
    const char *range = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Range");
    off_t size;
    struct body body = {
        .fd = open_origin(&size, name),
        .start = range && !mock_hub.ignores_ranges ? strtol(range + strlen("bytes="), NULL, 10) : 0,
        .counted = true,
        .cut = get && take(&mock_hub.cuts),
        .stalls = get && take(&mock_hub.stalls),
        .corrupt = get && take(&mock_hub.corruptions),
    };
    size += get && take(&mock_hub.surpluses);
    struct MHD_Response *response = body_response(body, size - body.start);
    add_header(response, "ETag", "\"%064d\"", 7);
    if (body.start)
        add_header(response, "Content-Range", "bytes %ld-%ld/%ld", body.start, size - 1, size);
    return reply(connection, body.start ? MHD_HTTP_PARTIAL_CONTENT : MHD_HTTP_OK, response);
}

static enum MHD_Result answer_with_file(struct MHD_Connection *connection, const char *name)
{
    off_t size;
    int fd = open_origin(&size, name);
    if (fd < 0)
        return reply(connection, MHD_HTTP_NOT_FOUND, NULL);
    char hash[SHA256_DIGITS + 1];
    struct error err;
    const char *extension = strrchr(name, '.');
    bool large = extension && !strcmp(extension, ".safetensors");
    if (large ? digest_file(hash, fd, NULL, &err) : digest_git_blob(hash, fd, &err))
        abort();
    struct MHD_Response *response = body_response((struct body){.fd = fd}, large ? 0 : size);
    bool moved = mock_hub.commit_moves_at && mock_hub.requests >= mock_hub.commit_moves_at;
    add_header(response, "X-Repo-Commit", "%040d", moved);
    if (!mock_hub.hides_hashes)
        add_header(response, large ? "X-Linked-ETag" : "ETag", large ? "\"%s\"" : "W/\"%s\"", hash);
    if (large) {
        add_header(response, "X-Linked-Size", "%ld", size);
        add_header(response, "Location", "%s://127.0.0.1:%d/%s",
                   mock_hub.redirects_to_ftp ? "ftp" : "http", port_of(cdn), name);
    }
    return reply(connection, large ? MHD_HTTP_FOUND : MHD_HTTP_OK, response);
}

static enum MHD_Result answer(void *server, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    (void)version, (void)upload, (void)upload_size, (void)state;
    if (server == &cdn)
        return answer_as_cdn(connection, url + 1, !strcmp(method, "GET"));
    static const char prefix[] = "/owner/name/resolve/main/";
    mock_hub.requests++;
    if (take(&mock_hub.outages))
        return reply(connection, MHD_HTTP_SERVICE_UNAVAILABLE, NULL);
    const char *given = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
    if (strncmp(url, prefix, strlen(prefix)) != 0 ||
        (mock_hub.token && (!given || strcmp(given + strlen("Bearer "), mock_hub.token) != 0)))
        return reply(connection, MHD_HTTP_UNAUTHORIZED, NULL);
    return answer_with_file(connection, url + strlen(prefix));
}

static void start(struct MHD_Daemon **daemon)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    *daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
        answer, daemon, MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);
    if (!*daemon)
        abort();
}

void mock_hub_start(void)
{
    stopping = false;
    start(&cdn);
    start(&hub);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d/", port_of(hub));
    setenv("HF_ENDPOINT", endpoint, 1);
}

void mock_hub_stop(void)
{
    stopping = true;
    MHD_stop_daemon(hub);
    MHD_stop_daemon(cdn);
}
