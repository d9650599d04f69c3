/* The hub answers for a large file with a redirect to a CDN. The file's hash and size are in the
 * redirect's X-Linked headers; the CDN's own ETag is something else. libcurl drops an Authorization
 * header when a redirect changes the host, port or scheme. */
#include "engine/hub/remote.h"

#include "engine/base/file.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { STALL_SECONDS = 30, STALL_BYTES_PER_SECOND = 64, MAX_REDIRECTS = 10 };

static const char BLANKS[] = " \t\r\n";

struct remote {
    CURL *curl;
    struct curl_slist *headers;
    char base[PATH_MAX], fault[CURL_ERROR_SIZE];
    const struct reporter *reporter;
};

struct transfer {
    struct remote *remote;
    const struct remote_file *file;
    int fd;
    int64_t have;
    int write_errno;
    char task[NAME_MAX + 16];
};

DEFINE_CLEANUP(char *, curl_free)

static int add_token(struct remote *remote, struct error *err)
{
    const char *token = environment("HF_TOKEN");
    if (!token)
        return 0;
    token += strspn(token, BLANKS);
    int length = (int)strcspn(token, BLANKS);
    if (token[length + strspn(token + length, BLANKS)])
        return error_set(err, -EINVAL, "HF_TOKEN holds a space or a line break");
    CLEANUP(text_release) struct text_buffer header = {0};
    text_printf(&header, "Authorization: Bearer %.*s", length, token);
    remote->headers = header.failed ? NULL : curl_slist_append(NULL, header.data);
    return remote->headers ? 0 : error_memory(err);
}

static int set_options(struct remote *remote, bool secure, struct error *err)
{
    const char *timeout = environment("HF_HUB_DOWNLOAD_TIMEOUT");
    long seconds = timeout ? strtol(timeout, NULL, 10) : STALL_SECONDS;
    if (seconds < 1 || seconds > 86400)
        return error_set(err, -EINVAL, "HF_HUB_DOWNLOAD_TIMEOUT must be from 1 to 86400 seconds");
    const char *authorities = environment("SSL_CERT_FILE");
    CURL *curl = remote->curl;
    if (curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, remote->fault) ||
        curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https") ||
        curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L) ||
        curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS) ||
        curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L) ||
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(curl, CURLOPT_USERAGENT, "catd") ||
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, remote->headers) ||
        curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19) ||
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, seconds) ||
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds) ||
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_SECOND) ||
        (authorities && curl_easy_setopt(curl, CURLOPT_CAINFO, authorities)))
        return error_memory(err);
    return 0;
}

int remote_open(struct remote **remote, const char *repository, const struct reporter *reporter,
                struct error *err)
{
    const char *endpoint = environment("HF_ENDPOINT") ?: "https://huggingface.co";
    bool secure = !strncasecmp(endpoint, "https://", 8);
    if (!secure && strncasecmp(endpoint, "http://", 7) != 0)
        return error_set(err, -EINVAL, "HF_ENDPOINT must start with https:// or http://");
    int length = (int)strcspn(endpoint, BLANKS);
    while (endpoint[length - 1] == '/')
        length--;
    CLEANUP(remote_close) struct remote *opened = calloc(1, sizeof *opened);
    if (!opened)
        return error_memory(err);
    opened->reporter = reporter;
    opened->curl = curl_easy_init();
    if (!opened->curl)
        return error_memory(err);
    TRY(path_format(opened->base, err, "%.*s/%s/resolve/main", length, endpoint, repository));
    TRY(add_token(opened, err));
    TRY(set_options(opened, secure, err));
    *remote = TAKE(opened);
    return 0;
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    curl_easy_cleanup(remote->curl);
    curl_slist_free_all(remote->headers);
    free(remote);
}

static int explain_status(const struct remote *remote, struct error *err)
{
    long status = 0;
    curl_easy_getinfo(remote->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status == 404)
        return error_set(err, -ENOENT, "not found on the hub");
    if (status == 416)
        return error_set(err, -ESPIPE, "the server refuses to resume");
    if (status == 401 || status == 403)
        return error_set(err, -EACCES, "no such model, or it is private or gated (HTTP %ld): %s",
                         status,
                         remote->headers ? "check the name, and that HF_TOKEN gives access"
                                         : "check the name, or set HF_TOKEN");
    bool passing = status == 408 || status == 429 || status >= 500;
    return error_set(err, passing ? -EAGAIN : -EIO, "the hub answered HTTP %ld", status);
}

static int explain(const struct remote *remote, CURLcode code, struct error *err)
{
    error_format(err, "%s", *remote->fault ? remote->fault : curl_easy_strerror(code));
    switch (code) {
    case CURLE_OK:
        return 0;
    case CURLE_HTTP_RETURNED_ERROR:
        return explain_status(remote, err);
    case CURLE_OUT_OF_MEMORY:
        return error_memory(err);
    case CURLE_RANGE_ERROR:
        return -ESPIPE;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
        return -ENETUNREACH;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
        return -EIO;
    default:
        return -EAGAIN;
    }
}

/* The value from the first response, among redirects, that has the header. */
static const char *first_header(CURL *curl, const char *name)
{
    struct curl_header *header;
    for (int request = 0; request <= MAX_REDIRECTS; request++)
        if (curl_easy_header(curl, name, 0, CURLH_HEADER, request, &header) == CURLHE_OK)
            return header->value;
    return NULL;
}

static const char *last_header(CURL *curl, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) ? NULL : header->value;
}

/* Takes 40 or 64 hex digits, which may be quoted as a strong or weak ETag. */
static bool copy_hash(char hash[SHA256_DIGITS + 1], const char *text)
{
    if (!text)
        return false;
    text += strspn(text, "W/\"");
    size_t length = strspn(text, "0123456789abcdefABCDEF");
    if ((length != SHA1_DIGITS && length != SHA256_DIGITS) || !strchr("\"", text[length]))
        return false;
    for (size_t i = 0; i < length; i++)
        hash[i] = (char)tolower(text[i]);
    hash[length] = '\0';
    return true;
}

static size_t append_block(char *bytes, size_t unit, size_t count, void *context)
{
    struct transfer *transfer = context;
    size_t size = unit * count;
    if ((int64_t)size > transfer->file->size - transfer->have) {
        transfer->write_errno = EMSGSIZE;
        return 0;
    }
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(transfer->fd, bytes + done, size - done));
        if (written < 0) {
            transfer->write_errno = errno;
            return 0;
        }
        done += (size_t)written;
    }
    transfer->have += (int64_t)size;
    report_progress(transfer->remote->reporter, transfer->task, (double)transfer->have,
                    (double)transfer->file->size);
    return size;
}

/* With no transfer, asks for the headers alone. */
static int request(struct remote *remote, const char *name, struct transfer *transfer,
                   struct error *err)
{
    CURL *curl = remote->curl;
    CLEANUP(curl_free) char *escaped = curl_easy_escape(curl, name, 0);
    if (!escaped)
        return error_memory(err);
    char url[PATH_MAX];
    TRY(path_format(url, err, "%s/%s", remote->base, escaped));
    curl_off_t start = transfer ? transfer->have : 0;
    if (curl_easy_setopt(curl, CURLOPT_URL, url) ||
        curl_easy_setopt(curl, transfer ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L) ||
        curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, start) ||
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_block) ||
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer))
        return error_memory(err);
    return explain(remote, curl_easy_perform(curl), err);
}

int remote_describe(struct remote_file *file, struct remote *remote, const char *name,
                    struct error *err)
{
    int status = request(remote, name, NULL, err);
    CURL *curl = remote->curl;
    /* A signed address on the CDN may be good for GET alone, and the redirect has said it all. */
    const char *size = first_header(curl, "X-Linked-Size");
    if (status < 0 && (status != -EACCES || !size))
        return status;
    size = size ?: last_header(curl, "Content-Length");
    *file = (struct remote_file){.name = name, .size = size ? strtoll(size, NULL, 10) : -1};
    if (!copy_hash(file->hash, first_header(curl, "X-Linked-ETag") ?: last_header(curl, "ETag")) ||
        !copy_hash(file->commit, first_header(curl, "X-Repo-Commit")) || file->size < 0)
        return error_set(
            err, -EPROTO,
            "the reply lacks the file's hash, size or commit; is the server a Hugging Face hub?");
    return 0;
}

int remote_append(int fd, int64_t have, struct remote *remote, const struct remote_file *file,
                  struct error *err)
{
    struct transfer transfer = {.remote = remote, .file = file, .fd = fd, .have = have};
    snprintf(transfer.task, sizeof transfer.task, "downloading %s", file->name);
    int status = request(remote, file->name, &transfer, err);
    if (transfer.write_errno == EMSGSIZE)
        return error_set(err, -ESTALE, "longer than the %" PRId64 " bytes announced", file->size);
    errno = transfer.write_errno;
    if (errno)
        return error_errno(err, "cannot write to the cache folder");
    if (status == 0 && transfer.have < file->size)
        return error_set(err, -EAGAIN, "shorter than the %" PRId64 " bytes announced", file->size);
    return status;
}
