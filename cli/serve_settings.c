#include "cli/serve_settings.h"

#include "cli/engine_options.h"
#include "cli/input.h"
#include "engine/base/file.h"

#include <ctype.h>
#include <string.h>

enum { DAY_SECONDS = 86400, DAY_MS = 1000 * DAY_SECONDS };

static const struct option_spec server_specs[] = {
    {"listen", "HOST:PORT", OPTION_TEXT(struct serve_settings, server.listen),
     "Where to listen (default " SERVER_DEFAULT_LISTEN "), unless systemd passes a socket"},
    {"drain-timeout", "SECONDS",
     OPTION_DOUBLE(struct serve_settings, server.drain_time, 0.001, DAY_SECONDS),
     "How long running requests may go on after SIGTERM (default 25)"},
    {"receive-timeout", "SECONDS",
     OPTION_DOUBLE(struct serve_settings, server.receive_time, 0.001, DAY_SECONDS),
     "How long a client may take to send a request, or stay idle (default 30)"},
    {0},
};

static const struct option_spec policy_specs[] = {
    {"default-budget-ms", "MS", OPTION_DOUBLE(struct serve_settings, default_budget_ms, 0, DAY_MS),
     "The budget of a request that names none"},
    {"max-budget-ms", "MS", OPTION_DOUBLE(struct serve_settings, max_budget_ms, 0, DAY_MS),
     "A longer budget, or none, becomes this"},
    {"max-chunk-size", "N", OPTION_INT(struct serve_settings, max_chunk_size, 0, 4096),
     "Refuse a request rather than go coarser than this"},
    {0},
};

static const struct option_spec access_specs[] = {
    {"api-key-file", "FILE", OPTION_TEXT(struct serve_settings, api_key_file),
     "Require the key in this file (default: the systemd credential catd.api-key, if given)"},
    {"allow-no-key", NULL, OPTION_FLAG(struct serve_settings, server.allow_no_key),
     "Listen beyond loopback even with no key"},
    {"allow-origin", "ORIGIN", OPTION_TEXTS(struct serve_settings, origins),
     "Let pages from this origin call the daemon, or from any with '*'; may be repeated"},
    {"allow-host", "NAME", OPTION_TEXTS(struct serve_settings, hosts),
     "Answer to this host name too, or to any with '*'; may be repeated"},
    {0},
};

static const struct option_spec file_specs[] = {
    {"config", "FILE", OPTION_TEXT(struct serve_settings, config),
     "An INI file with any of the options above as 'name = value'; flags override it"},
    {"check", NULL, OPTION_FLAG(struct serve_settings, check),
     "Read the options and the file, report any mistake, and exit"},
    {0},
};

const struct usage serve_usage = {
    .command = "serve",
    .synopsis = "--model MODEL [OPTION]...",
    .description = "Serves a model over HTTP, downloading and fitting it first if need be. SIGHUP "
                   "reads the limits from the configuration file again. SIGTERM lets running "
                   "requests finish, then exits.",
    .example = "catd serve --model HuggingFaceTB/SmolLM2-360M-Instruct --memory 4G",
    .groups = {ENGINE_OPTIONS(struct serve_settings, engine),
               {"Server", server_specs, 0},
               {"Limits (0, the default, is none)", policy_specs, 0},
               {"Access", access_specs, 0},
               {"Configuration", file_specs, 0}},
};

int serve_settings_read_file(struct serve_settings *settings, const char *path, struct error *err)
{
    struct usage keys = serve_usage;
    for (int g = 0; g < USAGE_MAX_GROUPS; g++)
        if (keys.groups[g].options == file_specs)
            keys.groups[g].options = NULL;
    return config_file_read(settings, &settings->values, &keys, path, err);
}

int serve_settings_load(struct serve_settings *settings, const struct serve_settings *flags,
                        int argc, char **argv, struct error *err)
{
    memset(settings, 0, sizeof *settings);
    if (flags->config)
        TRY(serve_settings_read_file(settings, flags->config, err));

    /* A list in the flags replaces the file's, so that flags can narrow who is let in. */
    if (flags->origins.count)
        settings->origins.count = 0;
    if (flags->hosts.count)
        settings->hosts.count = 0;
    return options_parse(settings, &serve_usage, argc, argv, err);
}

struct server_policy serve_settings_policy(const struct serve_settings *settings)
{
    return (struct server_policy){
        .default_budget = settings->default_budget_ms / 1000,
        .largest_budget = settings->max_budget_ms / 1000,
        .largest_chunk_size = settings->max_chunk_size,
    };
}

static int read_key(char key[API_KEY_LIMIT + 1], const char *path, struct error *err)
{
    static const char space[] = " \t\r\n";
    CLEANUP(text_release) struct text_buffer file = {0};
    TRY(file_read(&file, path, API_KEY_LIMIT, err));
    struct text text = without_byte_order_mark((struct text){file.data ?: "", file.size});

    size_t start = strspn(text.data, space), end = start;
    while (isgraph((unsigned char)text.data[end]))
        end++;
    if (end + strspn(text.data + end, space) != text.size)
        return error_set(err, -EINVAL, "%s: an API key is one word of printable ASCII", path);
    if (end == start)
        return error_set(err, -EINVAL, "%s: the API key is empty", path);
    memcpy(key, text.data + start, end - start);
    key[end - start] = '\0';
    return 0;
}

int serve_settings_key(char key[API_KEY_LIMIT + 1], const struct serve_settings *settings,
                       struct error *err)
{
    *key = '\0';
    if (settings->api_key_file)
        return read_key(key, settings->api_key_file, err);

    /* A unit's ExecReload runs --check, and systemd 252 denies it the credentials. */
    const char *credentials = getenv("CREDENTIALS_DIRECTORY");
    if (!credentials || settings->check)
        return 0;
    char path[PATH_MAX];
    TRY(path_format(path, err, "%s/catd.api-key", credentials));
    int status = read_key(key, path, err);
    return status == -ENOENT ? 0 : status;
}
