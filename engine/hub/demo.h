/* The files that come with catd: a small CAT, and tuned predictors. */
#pragma once

#include "engine/base/file.h"

#define DEMO_MODEL "demo"

/* Looks for what the source has as models/`name`: in the build tree around the running program,
 * and then where it is installed. */
bool shipped_find(char path[PATH_MAX], const char *name);

int demo_find(char path[PATH_MAX], struct error *err);
