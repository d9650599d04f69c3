/* `catd serve`: joins the settings, the engine, the HTTP server and systemd. */
#include "cli/command.h"
#include "cli/engine_options.h"
#include "cli/serve_settings.h"
#include "cli/terminal.h"
#include "server/log.h"
#include "server/notify.h"

struct daemon {
    int argc;
    char **argv;
    struct serve_settings flags, settings;
    char api_key[API_KEY_LIMIT + 1];
    struct server *server;
    struct engine *engine;
    struct watchdog watchdog;
};

static void on_progress(void *context, const char *task, double done, double total)
{
    (void)context;
    report_progress(terminal_reporter(), task, done, total);
    notify_progress(task, done, total);
}

static void on_warning(void *context, const char *message)
{
    (void)context;
    terminal_erase_bar();
    log_line(LOG_WARNING, "warning: %s", message);
}

static void on_ready(void *context)
{
    const struct daemon *daemon = context;
    notify_ready(engine_info(daemon->engine)->model, server_url(daemon->server));
}

static void on_draining(void *context)
{
    const struct daemon *daemon = context;
    notify_stopping(daemon->settings.server.drain_time ?: SERVER_DEFAULT_DRAIN_SECONDS);
}

static void on_tick(void *context)
{
    struct daemon *daemon = context;
    struct engine_stats stats = engine_stats(daemon->engine);
    watchdog_tick(&daemon->watchdog, &stats);
}

static int reload(const struct daemon *daemon, struct error *err)
{
    if (!daemon->flags.config)
        return error_set(err, -EINVAL, "there is no --config file to read");
    struct serve_settings fresh;
    TRY(serve_settings_load(&fresh, &daemon->flags, daemon->argc, daemon->argv, err));
    struct server_policy policy = serve_settings_policy(&fresh);
    TRY(server_set_policy(daemon->server, &policy, err));
    log_line(LOG_NOTICE,
             "reloaded %s: default-budget-ms=%.10g max-budget-ms=%.10g max-chunk-size=%d "
             "(other settings need a restart)",
             fresh.config, fresh.default_budget_ms, fresh.max_budget_ms, fresh.max_chunk_size);
    return 0;
}

static void on_reload(void *context)
{
    struct error err;
    if (reload(context, &err) < 0)
        log_line(LOG_ERR, "keeping the old settings: %s", err.message);
}

static int open_server(struct daemon *daemon, struct error *err)
{
    const struct serve_settings *settings = &daemon->settings;
    daemon->watchdog = watchdog_open();

    struct server_options options = settings->server;
    options.api_key = *daemon->api_key ? daemon->api_key : NULL;
    options.allowed_origins = settings->origins.items;
    options.allowed_origin_count = settings->origins.count;
    options.allowed_hosts = settings->hosts.items;
    options.allowed_host_count = settings->hosts.count;
    options.policy = serve_settings_policy(settings);
    options.hooks = (struct server_hooks){
        .ready = on_ready,
        .reload = on_reload,
        .draining = on_draining,
        .tick = daemon->watchdog.interval > 0 ? on_tick : NULL,
        .tick_interval = daemon->watchdog.interval,
        .context = daemon,
    };
    TRY(notify_inherited_socket(&options.listen_fd, err));
    if (options.listen_fd && options.listen)
        on_warning(daemon, "'listen' is ignored, because systemd passed a socket; to move that, "
                           "use 'systemctl edit catd.socket'");
    return server_open(&daemon->server, &options, err);
}

static int serve(struct daemon *daemon, struct error *err)
{
    static const struct reporter reporter = {.progress = on_progress, .warning = on_warning};
    TRY(open_server(daemon, err));
    CLEANUP(server_close) struct server *server = daemon->server;

    struct engine_options options = daemon->settings.engine;
    options.reporter = &reporter;
    options.wake = server_wake;
    options.wake_context = server;
    TRY(engine_open(&daemon->engine, &options, err));
    CLEANUP(engine_close) struct engine *engine = daemon->engine;

    return server_run(server, engine, err);
}

static int fail(int status, const struct error *err)
{
    terminal_erase_bar();
    log_line(LOG_ERR, "%s", err->message);
    return status;
}

int command_serve(int argc, char **argv)
{
    struct daemon daemon = {.argc = argc, .argv = argv};
    int status;
    if (!options_read(&daemon.flags, &serve_usage, argc, argv, &status))
        return status;

    struct error err;
    if (serve_settings_load(&daemon.settings, &daemon.flags, argc, argv, &err) < 0 ||
        serve_settings_key(daemon.api_key, &daemon.settings, &err) < 0)
        return fail(EXIT_USAGE, &err);
    if (require_model(&serve_usage, &daemon.settings.engine))
        return EXIT_USAGE;
    if (daemon.settings.check)
        return EXIT_SUCCESS;
    return serve(&daemon, &err) < 0 ? fail(EXIT_FAILURE, &err) : EXIT_SUCCESS;
}
