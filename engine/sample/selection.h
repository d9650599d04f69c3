/* Weighted selection in expected linear time: what top-k, top-p and typical-p need of a sort. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct candidate {
    float key, weight;
    int32_t id;
};

/* A total order: the larger key first, and of equal keys the smaller id. */
static inline bool candidate_precedes(struct candidate a, struct candidate b)
{
    return (a.key > b.key) | ((a.key == b.key) & (a.id < b.id));
}

/* Moves to the front the fewest first candidates whose weights reach `target`, or all if none do,
 * and returns their count. They are unordered, but the last of them is in its place. At least one
 * is kept unless `count` is 0. */
int candidates_select(struct candidate *candidates, int count, double target);
