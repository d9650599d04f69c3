/* How long replies are when the model chooses their end.
 *
 * A reply that was cut shows only that it would have been longer, so this is a Kaplan-Meier
 * estimate: for each band of lengths, how many recent replies reached it and how many ended in it.
 */
#pragma once

#include <stdbool.h>

enum { LENGTH_BANDS = 64 };

/* Zero-initialise it. */
struct lengths {
    double reached[LENGTH_BANDS], ended[LENGTH_BANDS];
};

void lengths_observe(struct lengths *lengths, int tokens, bool ended);

/* A length that this share of replies stay within. */
int lengths_quantile(const struct lengths *lengths, double share);
