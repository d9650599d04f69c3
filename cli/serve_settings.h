/* What `catd serve` is told: by its flags, or failing those by its configuration file. */
#pragma once

#include "cli/config_file.h"
#include "server/server.h"

enum { API_KEY_LIMIT = 1024 };

struct serve_settings {
    const char *config;
    bool check;
    struct engine_options engine;
    struct server_options server; /* but for its policy, key and lists, which follow */
    double default_budget_ms, max_budget_ms;
    int max_chunk_size;
    const char *api_key_file;
    struct option_texts origins, hosts;
    struct config_values values;
};

extern const struct usage serve_usage;

int serve_settings_read_file(struct serve_settings *settings, const char *path, struct error *err);

/* Reads the file that `flags->config` names, if any, and then the command line again on top of it.
 * `flags` is that command line as parsed alone. */
int serve_settings_load(struct serve_settings *settings, const struct serve_settings *flags,
                        int argc, char **argv, struct error *err);

struct server_policy serve_settings_policy(const struct serve_settings *settings);

/* Reads the key from --api-key-file, or else from the systemd credential catd.api-key.
 * Leaves `key` empty if there is neither. */
int serve_settings_key(char key[API_KEY_LIMIT + 1], const struct serve_settings *settings,
                       struct error *err);
