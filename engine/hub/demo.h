/* The small CAT that comes with catd. */
#pragma once

#include "engine/base/file.h"

#define DEMO_MODEL "demo"

/* Looks in the build tree around the running program, and then where it is installed. */
int demo_find(char path[PATH_MAX], struct error *err);
