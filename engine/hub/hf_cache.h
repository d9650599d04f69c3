/* The cache of Hugging Face's own tools, which catd reads and never writes. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Where the file with this hash would be. */
bool hf_cache_blob(char path[PATH_MAX], const char *repository, const char *hash);

/* The folder of the main branch as it was last downloaded, if that holds `file`. */
bool hf_cache_snapshot(char folder[PATH_MAX], const char *repository, const char *file);
