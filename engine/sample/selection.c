/* Quickselect on weights. The pivots are pseudo-random, so sorted or equal keys are no worse than
 * any others, and their seed is fixed, so the result's order is the same every time. */
#include "engine/sample/selection.h"

#include "engine/base/random.h"

/* Returns the pivot's place, and the weight before it. No branch depends on a key. */
static int partition(double *weight, struct candidate *candidates, int low, int high, int chosen)
{
    struct candidate pivot = candidates[chosen];
    candidates[chosen] = candidates[high - 1];
    int place = low;
    for (int i = low; i < high - 1; i++) {
        struct candidate candidate = candidates[i];
        candidates[i] = candidates[place];
        candidates[place] = candidate;
        place += candidate_precedes(candidate, pivot);
    }
    candidates[high - 1] = candidates[place];
    candidates[place] = pivot;

    double sum = 0;
    for (int i = low; i < place; i++)
        sum += candidates[i].weight;
    *weight = sum;
    return place;
}

int candidates_select(struct candidate *candidates, int count, double target)
{
    struct random random = {0};
    int low = 0, high = count;
    while (high - low > 1) {
        double before;
        int chosen = low + random_below(&random, high - low);
        int place = partition(&before, candidates, low, high, chosen);
        if (place > low && before >= target) {
            high = place;
            continue;
        }
        target -= before + candidates[place].weight;
        low = place + 1;
        if (target <= 0)
            return low;
    }
    return high;
}
