/* Means with 95% confidence intervals. Measurements come in groups, such as the tokens or the facts
 * of one context, and those of a group are alike. So an interval follows from how groups differ. */
#pragma once

/* Zero-initialise it. */
struct tally {
    double groups, count, sum;
    double count_squares, sum_squares, products;
};

/* The bounds are NaN with under two groups, and the value too with none. */
struct estimate {
    double value, low, high;
};

/* Adds a group of `count` measurements whose total is `sum`. An empty one is ignored. */
void tally_add(struct tally *tally, double sum, double count);

double tally_standard_error(const struct tally *tally);

/* With Student's interval. */
struct estimate tally_mean(const struct tally *tally);

/* exp() of the mean, for measurements that are logarithms. */
struct estimate tally_geometric_mean(const struct tally *tally);

/* For measurements from 0 to 1. The interval is Wilson's, on the number of independent measurements
 * that would be as certain; one group is enough for it. */
struct estimate tally_share(const struct tally *tally);
