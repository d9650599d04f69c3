#include "engine/eval/tally.h"

#include "engine/base/macros.h"

#include <math.h>

static const double z = 1.959964; /* the normal distribution's 97.5th percentile */

void tally_add(struct tally *tally, double sum, double count)
{
    if (count == 0)
        return;
    tally->groups++;
    tally->count += count;
    tally->sum += sum;
    tally->count_squares += count * count;
    tally->sum_squares += sum * sum;
    tally->products += sum * count;
}

static double mean_of(const struct tally *tally)
{
    return tally->count > 0 ? tally->sum / tally->count : NAN;
}

double tally_standard_error(const struct tally *tally)
{
    if (tally->groups < 2)
        return NAN;
    double mean = mean_of(tally);
    double scatter =
        tally->sum_squares - 2 * mean * tally->products + mean * mean * tally->count_squares;
    return sqrt(MAX(scatter, 0) * tally->groups / (tally->groups - 1)) / tally->count;
}

/* The same percentile of Student's distribution. Past the table, Fisher's series is within 0.2%. */
static double student(double freedom)
{
    static const double table[] = {NAN, 12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365};
    size_t row = (size_t)MAX(freedom, 0);
    if (row < COUNT_OF(table))
        return table[row];
    return z + (pow(z, 3) + z) / (4 * freedom) +
           (5 * pow(z, 5) + 16 * pow(z, 3) + 3 * z) / (96 * freedom * freedom);
}

struct estimate tally_mean(const struct tally *tally)
{
    double mean = mean_of(tally), reach = student(tally->groups - 1) * tally_standard_error(tally);
    return (struct estimate){mean, mean - reach, mean + reach};
}

struct estimate tally_geometric_mean(const struct tally *tally)
{
    struct estimate logs = tally_mean(tally);
    return (struct estimate){exp(logs.value), exp(logs.low), exp(logs.high)};
}

struct estimate tally_share(const struct tally *tally)
{
    double share = mean_of(tally), variance = share * (1 - share), count = tally->count;
    double error = tally_standard_error(tally);
    if (error > 0 && variance > 0)
        count = MIN(count, variance / (error * error));
    double weight = z * z / count, centre = (share + weight / 2) / (1 + weight);
    double reach = z * sqrt((variance + weight / 4) / count) / (1 + weight);
    return (struct estimate){share, MAX(0, centre - reach), MIN(1, centre + reach)};
}
