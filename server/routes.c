#include "server/routes.h"

#include "config.h"
#include "server/access.h"
#include "server/call.h"
#include "server/embedded.h"

#include <microhttpd.h>
#include <string.h>

struct route {
    const char *path;
    void (*get)(struct exchange *exchange);
    bool keyless; /* its GET needs no API key */
    bool post;
    enum wire_form form;
};

static void send_text(struct exchange *exchange, const char *text, const struct header *headers)
{
    struct text_buffer body = {0};
    text_append(&body, text, strlen(text));
    exchange_reply(exchange, MHD_HTTP_OK, &body, headers);
}

static void get_page(struct exchange *exchange)
{
    const struct header headers[] = {
        {"Content-Type", "text/html; charset=utf-8"},
        {"Content-Security-Policy", exchange->server->page_policy.data},
        {0},
    };
    send_text(exchange, embedded_playground, headers);
}

static void get_openapi(struct exchange *exchange)
{
    send_text(exchange, embedded_openapi, NULL);
}

static void get_health(struct exchange *exchange)
{
    if (exchange->server->phase == PHASE_SERVING)
        send_text(exchange, "{\"status\":\"ok\"}\n", NULL);
    else
        exchange_refuse(exchange, &CALL_STOPPING);
}

static void describe_model(struct exchange *exchange,
                           void (*write)(struct text_buffer *, const struct wire_info *))
{
    const struct engine_info *model = engine_info(exchange->server->engine);
    struct wire_info info = {
        .model = model->model,
        .family = model->family,
        .hash = model->hash,
        .weights = model->weights,
        .kv = model->kv,
        .kernels = model->kernels,
        .version = PACKAGE_VERSION,
        .threads = model->threads,
        .context = model->context,
        .vocabulary = model->vocabulary,
        .max_sequences = ENGINE_MAX_SEQUENCES,
        .chunk_sizes = model->chunk_sizes,
        .chunk_size_count = model->chunk_size_count,
        .cache_bytes = model->cache_bytes,
        .chat = !model->chat_error,
        .started = exchange->server->started,
    };
    struct text_buffer body = {0};
    write(&body, &info);
    exchange_reply(exchange, MHD_HTTP_OK, &body, NULL);
}

static void get_info(struct exchange *exchange)
{
    describe_model(exchange, wire_write_info);
}

static void get_models(struct exchange *exchange)
{
    describe_model(exchange, wire_write_models);
}

static void get_metrics(struct exchange *exchange)
{
    static const struct header headers[] = {
        {"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}, {0}};
    const struct server *server = exchange->server;
    struct engine_stats stats = engine_stats(server->engine);
    struct text_buffer body = {0};
    metrics_write(&body, &server->metrics, engine_info(server->engine), &stats);
    exchange_reply(exchange, MHD_HTTP_OK, &body, headers);
}

/* A browser's preflight. Only an allowed origin gets this far. */
static void send_options(struct exchange *exchange)
{
    const struct header headers[] = {
        {"Allow", route_methods(exchange->route)},
        {"Access-Control-Allow-Methods", route_methods(exchange->route)},
        {"Access-Control-Allow-Headers",
         exchange_header(exchange, "Access-Control-Request-Headers")},
        {"Access-Control-Max-Age", "600"},
        {0},
    };
    exchange_reply(exchange, MHD_HTTP_NO_CONTENT, &(struct text_buffer){0}, headers);
}

static const struct route routes[] = {
    {"/", .get = get_page, .keyless = true, .post = true, .form = WIRE_FORM_ROOT},
    {"/generate", .post = true, .form = WIRE_FORM_GENERATE},
    {"/generate_stream", .post = true, .form = WIRE_FORM_GENERATE_STREAM},
    {"/v1/completions", .post = true, .form = WIRE_FORM_COMPLETION},
    {"/v1/chat/completions", .post = true, .form = WIRE_FORM_CHAT},
    {"/estimate", .post = true, .form = WIRE_FORM_ESTIMATE},
    {"/tokenize", .post = true, .form = WIRE_FORM_TOKENIZE},
    {"/detokenize", .post = true, .form = WIRE_FORM_DETOKENIZE},
    {"/health", .get = get_health, .keyless = true},
    {"/info", .get = get_info},
    {"/v1/models", .get = get_models},
    {"/metrics", .get = get_metrics},
    {"/openapi.json", .get = get_openapi},
};

static const char GET[] = "GET", HEAD[] = "HEAD", POST[] = "POST", OPTIONS[] = "OPTIONS";

static const char *find_method(const char *method)
{
    static const char *const known[] = {GET, HEAD, POST, OPTIONS};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(method, known[i]) == 0)
            return known[i];
    return "other";
}

/* Joining a base URL and a path often leaves a slash too many, at either end. */
static const struct route *find_route(const char *path)
{
    path += strspn(path, "/");
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        const char *name = routes[i].path + 1;
        size_t size = strlen(name);
        if (strncmp(path, name, size) == 0 && !path[size + (path[size] == '/')])
            return &routes[i];
    }
    return NULL;
}

const char *route_path(const struct route *route)
{
    return route ? route->path : "other";
}

const char *route_methods(const struct route *route)
{
    if (route->get)
        return route->post ? "GET, HEAD, POST, OPTIONS" : "GET, HEAD, OPTIONS";
    return "POST, OPTIONS";
}

static bool reads(const struct exchange *exchange)
{
    return exchange->method == GET || exchange->method == HEAD;
}

static unsigned check_access(struct exchange *exchange, struct error *err)
{
    const struct server_options *options = &exchange->server->options;
    struct credentials credentials = {
        .host = exchange_header(exchange, "Host"),
        .origin = exchange_header(exchange, "Origin"),
        .authorization = exchange_header(exchange, "Authorization"),
        .api_key = exchange_header(exchange, "X-Api-Key"),
    };
    if (!access_allows_host(options, &credentials))
        return error_set(err, MHD_HTTP_FORBIDDEN,
                         "the host %.100s is not allowed; see --allow-host", credentials.host);
    if (!access_allows_origin(options, &credentials))
        return error_set(err, MHD_HTTP_FORBIDDEN,
                         "the origin %.100s is not allowed; see --allow-origin",
                         credentials.origin);
    exchange->cross_origin = credentials.origin != NULL;

    bool keyless = exchange->method == OPTIONS || /* a preflight never carries one */
                   (reads(exchange) && exchange->route && exchange->route->keyless);
    if (!keyless && !access_has_key(options, &credentials))
        return error_set(err, MHD_HTTP_UNAUTHORIZED,
                         "the API key is missing or wrong; send `Authorization: Bearer KEY`");
    return 0;
}

unsigned route_admit(struct exchange *exchange, const char *method, const char *path,
                     struct error *err)
{
    const struct route *route = exchange->route = find_route(path);
    exchange->method = find_method(method);
    exchange->openai = strncmp(route ? route->path : path, "/v1/", 4) == 0;
    unsigned refusal = check_access(exchange, err);
    if (refusal)
        return refusal;
    if (!route)
        return error_set(err, MHD_HTTP_NOT_FOUND, "there is no route %.100s; see /openapi.json",
                         path);
    if (!(exchange->method == OPTIONS || (exchange->method == POST && route->post) ||
          (reads(exchange) && route->get)))
        return error_set(err, MHD_HTTP_METHOD_NOT_ALLOWED, "%s takes only %s", route->path,
                         route_methods(route));
    const char *encoding = exchange_header(exchange, "Content-Encoding");
    if (encoding && *encoding && strcasecmp(encoding, "identity") != 0)
        return error_set(err, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE,
                         "`Content-Encoding: %.40s` is not supported", encoding);
    return 0;
}

void route_serve(struct exchange *exchange)
{
    if (exchange->method == POST)
        call_start(exchange, exchange->route->form);
    else if (exchange->method == OPTIONS)
        send_options(exchange);
    else
        exchange->route->get(exchange);
}
