#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

/* The name in "NAME:PORT" or "[ADDRESS]:PORT", less a final dot. */
static struct text host_name(const char *host)
{
    bool brackets = host[0] == '[';
    struct text name = {host + brackets, strcspn(host + brackets, brackets ? "]" : ":")};
    name.size -= name.size > 0 && name.data[name.size - 1] == '.';
    return name;
}

static bool same_letters(struct text a, struct text b)
{
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

static bool needs_no_dns(struct text name)
{
    char copy[256];
    struct in6_addr address;
    if (name.size >= sizeof copy)
        return false;
    snprintf(copy, sizeof copy, "%.*s", (int)name.size, name.data);
    const char *dot = strrchr(copy, '.');
    return strcasecmp(dot ? dot + 1 : copy, "localhost") == 0 ||
           inet_pton(AF_INET, copy, &address) == 1 || inet_pton(AF_INET6, copy, &address) == 1;
}

bool access_allows_host(const struct server_options *options, const struct credentials *request)
{
    /* No browser omits the header; and a page gains nothing by rebinding if it lacks the key. */
    if (!request->host || (options->api_key && options->allowed_host_count == 0))
        return true;
    struct text name = host_name(request->host);
    for (int i = 0; i < options->allowed_host_count; i++) {
        const char *allowed = options->allowed_hosts[i];
        if (strcmp(allowed, "*") == 0 || same_letters(name, host_name(allowed)))
            return true;
    }
    return needs_no_dns(name);
}

/* People copy an origin from the address bar, with its slash. */
static struct text without_slash(const char *origin)
{
    size_t size = strlen(origin);
    return (struct text){origin, size - (size > 0 && origin[size - 1] == '/')};
}

bool access_allows_origin(const struct server_options *options, const struct credentials *request)
{
    if (!request->origin)
        return true;
    for (int i = 0; i < options->allowed_origin_count; i++) {
        const char *allowed = options->allowed_origins[i];
        if (strcmp(allowed, "*") == 0 ||
            same_letters(without_slash(allowed), without_slash(request->origin)))
            return true;
    }
    const char *authority = strstr(request->origin, "://");
    return authority && request->host && strcasecmp(authority + 3, request->host) == 0;
}

/* Digests have one length, so not even the key's length shows. */
static bool same_secret(const char *offered, const char *key)
{
    unsigned char a[SHA256_DIGEST_LENGTH], b[SHA256_DIGEST_LENGTH];
    size_t size = strlen(offered);
    while (size > 0 && strchr(" \t", offered[size - 1])) /* libmicrohttpd leaves these on */
        size--;
    return SHA256((const unsigned char *)offered, size, a) &&
           SHA256((const unsigned char *)key, strlen(key), b) && CRYPTO_memcmp(a, b, sizeof a) == 0;
}

bool access_has_key(const struct server_options *options, const struct credentials *request)
{
    static const char scheme[] = "Bearer ";
    if (!options->api_key)
        return true;
    if (request->api_key && same_secret(request->api_key, options->api_key))
        return true;
    if (!request->authorization || strncasecmp(request->authorization, scheme, strlen(scheme)) != 0)
        return false;
    const char *token = request->authorization + strlen(scheme);
    return same_secret(token + strspn(token, " "), options->api_key);
}
