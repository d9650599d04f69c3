#include "server/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

static int resolve(struct addrinfo **found, const char *listen, struct error *err)
{
    const char *colon = strrchr(listen, ':'), *port = colon ? colon + 1 : "";
    size_t digits = strspn(port, "0123456789");
    if (!colon || colon == listen || digits == 0 || port[digits] || strtol(port, NULL, 10) > 65535)
        return error_set(err, -EINVAL, "expected HOST:PORT, such as " SERVER_DEFAULT_LISTEN);

    bool brackets = listen[0] == '[' && colon[-1] == ']';
    CLEANUP(free) char *host = strndup(listen + brackets, (size_t)(colon - listen) - 2 * brackets);
    if (!host)
        return error_memory(err);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int status = getaddrinfo(host, port, &hints, found);
    return status ? error_set(err, -EINVAL, "%s", gai_strerror(status)) : 0;
}

static int bind_address(struct listener *listener, const char *listen, struct error *err)
{
    CLEANUP(freeaddrinfo) struct addrinfo *found = NULL;
    int status = resolve(&found, listen, err);
    if (status < 0)
        return error_wrap(err, status, "cannot listen on %s", listen);

    /* Of a name's addresses, every client tries the IPv4 one. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    listener->fd = socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener->fd < 0 ||
        setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(listener->fd, chosen->ai_addr, chosen->ai_addrlen) < 0)
        return error_errno(err, "cannot listen on %s", listen);
    return 0;
}

static bool is_loopback(const union address *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(v6) ||
               (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
    return address->any.sa_family == AF_UNIX;
}

static void name_address(struct listener *listener, const union address *address, socklen_t size)
{
    const char *path = address->local.sun_path;
    if (address->any.sa_family == AF_UNIX) {
        snprintf(listener->url, sizeof listener->url, "unix:%c%.107s", *path ? *path : '@',
                 path + 1);
        return;
    }
    char host[INET6_ADDRSTRLEN + 16] = "?", port[8] = "?";
    getnameinfo(&address->any, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(listener->url, sizeof listener->url,
             address->any.sa_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

int listener_open(struct listener *listener, const struct server_options *options,
                  struct error *err)
{
    bool inherited = options->listen_fd > 0;
    listener->fd = inherited ? options->listen_fd : -1;
    if (!inherited)
        TRY(bind_address(listener, options->listen ? options->listen : SERVER_DEFAULT_LISTEN, err));

    union address address;
    socklen_t size = sizeof address;
    memset(&address, 0, size);
    if (getsockname(listener->fd, &address.any, &size) < 0)
        return error_errno(err, "cannot use the listening socket");
    name_address(listener, &address, size);
    if (!is_loopback(&address) && !options->api_key && !options->allow_no_key)
        return error_set(err, -EACCES,
                         "other machines can reach %s: give --api-key-file, or --allow-no-key to "
                         "serve anyone",
                         listener->url);
    if (!inherited && listen(listener->fd, SOMAXCONN) < 0)
        return error_errno(err, "cannot listen on %s", listener->url);
    return 0;
}

/* No shutdown(): an inherited socket goes on queueing connections for the next process. */
void listener_close(struct listener *listener)
{
    if (listener->fd >= 0)
        close(listener->fd);
    listener->fd = -1;
}
