/* How many pages the cache gets. They are planned once, at start, and touched only when needed. */
#pragma once

#include "engine/loaded.h"

/* `memory` is for weights and cache together; 0 asks for the weights and four full contexts, within
 * half of `machine`. `set_aside` more pages are counted against it, and not in `*pages`. */
int memory_plan(int *pages, const struct loaded *loaded, size_t memory, size_t machine,
                int set_aside, struct error *err);
