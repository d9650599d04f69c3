/* Fits a dense model's predictor, with forward passes only and no data. */
#pragma once

#include "engine/loaded.h"

/* Fills in the model's predictor. Takes over its pages. */
int fit_predictor(const struct loaded *loaded, const struct reporter *reporter, struct error *err);
