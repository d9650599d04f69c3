/* An INI file whose keys are a command's options, without their dashes. Sections only group. */
#pragma once

#include "cli/options.h"

enum { CONFIG_FILE_LIMIT = 1 << 16 };

/* The values, which the settings borrow. */
struct config_values {
    char text[CONFIG_FILE_LIMIT];
    size_t used;
};

/* A mistake reads "PATH:LINE: what is wrong", and leaves the lines before it applied. */
int config_file_read(void *settings, struct config_values *values, const struct usage *usage,
                     const char *path, struct error *err);
