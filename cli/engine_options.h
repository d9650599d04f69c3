/* The options of every command that loads a model. They fill a struct engine_options. */
#pragma once

#include "cli/options.h"
#include "engine/engine.h"

extern const struct option_spec engine_option_specs[];

// clang-format off
/* A struct option_group, for settings of type `owner` whose `member` is the engine's options. */
#define ENGINE_OPTIONS(owner, member) {"Model", engine_option_specs, offsetof(owner, member)}
// clang-format on

/* Returns EXIT_USAGE, having said why, if no model was named. */
int require_model(const struct usage *usage, const struct engine_options *options);
