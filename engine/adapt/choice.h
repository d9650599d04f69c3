/* Which entries stay, in a form that has a gradient. Arrays are by entry, as in rehearsal.h.
 *
 * The gradient is straight-through. Going forwards the choice is a fold's, as hard as generation
 * sees it. Going backwards it counts as soft: an entry's chance to stay is the logistic function of
 * its score's distance from the span's cut, over a temperature. */
#pragma once

#include "engine/adapt/lesson.h"
#include "engine/model/arena.h"
#include "engine/sample/selection.h"

struct choosing {
    int lists;
    float *scores; /* the caller's to fill */
    bool *kept;
    float cuts[LESSON_SPANS];
    struct candidate *candidates;
};

void choosing_place(struct choosing *choosing, struct arena *arena, int lists);

void choosing_forward(struct choosing *choosing, int chunk_size);

/* Adds the scores' gradient, given by how much each entry's staying raises the loss. */
void choosing_backward(float *d_scores, const struct choosing *choosing, const float *effects,
                       float temperature);
