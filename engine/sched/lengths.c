#include "engine/sched/lengths.h"

#include "engine/base/macros.h"

#include <math.h>

enum { BANDS_AN_OCTAVE = 4 };

static const double REPLIES_REMEMBERED = 200;

/* What is assumed of a band that few replies have reached, and how many replies that is worth. It
 * makes half of them end within 64 tokens and one in twenty pass 300. */
static const double PRIOR_REPLIES = 2;

static double prior_hazard(int band)
{
    return MIN(0.1 * exp2((double)(band - 6 * BANDS_AN_OCTAVE) / BANDS_AN_OCTAVE), 0.3);
}

void lengths_observe(struct lengths *lengths, int tokens, bool ended)
{
    int last = MIN((int)ceil(BANDS_AN_OCTAVE * log2(MAX(tokens, 1))), LENGTH_BANDS - 1);
    for (int band = 0; band < LENGTH_BANDS; band++) {
        bool ends_here = ended && band == last;
        lengths->reached[band] *= 1 - 1 / REPLIES_REMEMBERED;
        lengths->ended[band] *= 1 - 1 / REPLIES_REMEMBERED;
        lengths->reached[band] += band < last || ends_here;
        lengths->ended[band] += ends_here;
    }
}

int lengths_quantile(const struct lengths *lengths, double share)
{
    double going_on = 1;
    int band = 0;
    for (; band < LENGTH_BANDS - 1; band++) {
        going_on *= 1 - (lengths->ended[band] + PRIOR_REPLIES * prior_hazard(band)) /
                            (lengths->reached[band] + PRIOR_REPLIES);
        if (going_on <= 1 - share)
            break;
    }
    return (int)exp2((double)band / BANDS_AN_OCTAVE);
}
