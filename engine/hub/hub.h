/* Finds a model on disk, downloading it from Hugging Face if need be. */
#pragma once

#include "engine/base/file.h"
#include "engine/base/reporter.h"

/* Where catd keeps downloads and what it derives from them: `chosen` if that is not NULL, else
 * $CATD_CACHE, $CACHE_DIRECTORY, $XDG_CACHE_HOME/catd or ~/.cache/catd. */
int hub_cache_folder(char folder[PATH_MAX], const char *chosen, struct error *err);

/* `model` is "demo", a path that exists, a name such as HuggingFaceTB/SmolLM2-135M-Instruct, or the
 * address of a repository or of one file on huggingface.co. A model that is already whole on disk
 * needs no network. */
int hub_find_model(char path[PATH_MAX], const char *model, const char *cache_folder,
                   const struct reporter *reporter, struct error *err);

/* The same for one file of a repository. */
int hub_find_file(char path[PATH_MAX], const char *repository, const char *file,
                  const char *cache_folder, const struct reporter *reporter, struct error *err);
