/* A dense model's adapter: what was fitted to give it chunk sizes, stored under the weights' hash.
 */
#pragma once

#include "engine/loaded.h"

/* Loads the stored adapter into the model, or fits one and stores it. One that is damaged or made
 * for other weights is fitted again, and one that cannot be stored is still used; both are
 * reported. */
int adapter_attach(const struct loaded *loaded, const struct reporter *reporter, struct error *err);

int adapter_path(char path[PATH_MAX], const struct loaded *loaded, struct error *err);

/* Fits the adapter of a model that has none attached, and stores it or fails. */
int adapter_refit(int *exit_layer, const struct loaded *loaded, const struct reporter *reporter,
                  struct error *err);
