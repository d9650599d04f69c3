/* simulate [FIRST_SEED [SEEDS]]   runs random worlds of 100 requests each
 * simulate goodput                runs the load test's traffic at rising rates
 * simulate sizing                 does so for 1 to 100 replicas behind nginx */
#include "tests/sim/sim.h"

#include <stdio.h>
#include <string.h>

enum { DEFAULT_SEEDS = 300, GOODPUT_SEEDS = 2, SIZING_REQUESTS = 5000, SIZING_REQUESTS_EACH = 200 };

/* Requests a second: a third more than chunk size 1 can serve. */
static const double OVERLOAD_RATE = 4.6;

/* Requests a second for each replica. At the first, one alone must refuse some at chunk size 1. */
static const double FLEET_RATE = 2.4, SIZING_RATES[] = {1.5, 2, 2.5, 3, 4};

static double share(long part, long whole)
{
    return whole ? (double)part / (double)whole : 0;
}

static void print_tally(const char *name, const struct tally *tally)
{
    printf("%s: %ld requests in %ld steps; %ld whole, %ld cut, %ld cancelled, %ld busy, %ld "
           "impossible, %ld too large\n"
           "  %ld of %ld promises broken; %ld preemptions; %ld tokens from the cache; %.1f%% of "
           "idle forecasts within 5%%\n",
           name, tally->offered, tally->steps, tally->whole, tally->cut, tally->cancelled,
           tally->busy, tally->impossible, tally->too_large, tally->broken, tally->promised,
           tally->preemptions, tally->cached_tokens,
           100 * share(tally->good_idle_forecasts, tally->idle_forecasts));
}

static bool expect(bool holds, const char *what)
{
    if (!holds)
        fprintf(stderr, "over all seeds: %s\n", what);
    return holds;
}

static struct tally run_fleet(int replicas, int requests, double rate, bool all_finest)
{
    struct tally tally = {0};
    struct scenario scenario = scenario_fleet(replicas, requests, rate, all_finest);
    world_run(&tally, &scenario);
    return tally;
}

static bool check_fleet(void)
{
    struct tally one = run_fleet(1, 500, FLEET_RATE, true);
    struct tally many = run_fleet(SIM_MAX_REPLICAS, 2500, FLEET_RATE, true);
    print_tally("one replica", &one);
    print_tally("many replicas", &many);
    bool passed = expect(many.whole + many.cut + many.busy + many.impossible == many.offered,
                         "the proxy loses a request, or serves one twice");
    passed &= expect(share(many.busy, many.offered) < share(one.busy, one.offered) / 2,
                     "trying other replicas does not halve the refusals");
    return passed;
}

static int run_seeds(uint64_t first, long count)
{
    struct tally calm = {0}, noisy = {0};
    for (uint64_t seed = first; seed < first + count; seed++) {
        struct scenario scenario = scenario_random(seed);
        world_run(scenario_is_calm(&scenario) ? &calm : &noisy, &scenario);
    }
    print_tally("calm machines", &calm);
    print_tally("noisy machines", &noisy);
    if (count < DEFAULT_SEEDS)
        return EXIT_SUCCESS;
    bool passed = expect(share(noisy.broken, noisy.promised) < 0.03,
                         "three promises in a hundred are broken on noisy machines");
    passed &= expect(share(calm.good_idle_forecasts, calm.idle_forecasts) > 0.9,
                     "one idle forecast in ten is off by 5% on calm machines");
    passed &= expect(calm.preemptions && calm.cached_tokens && calm.busy && calm.cancelled,
                     "the worlds are too easy");
    struct tally overloaded = {0};
    struct scenario scenario = scenario_load_test(first, OVERLOAD_RATE, false);
    world_run(&overloaded, &scenario);
    passed &= expect(share(overloaded.whole, overloaded.offered) > 0.95,
                     "going coarser does not absorb an overload");
    passed &= check_fleet();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run_goodput(void)
{
    printf("requests/s  pinned to 1: on time  broken   any size: on time  broken  at size 1\n");
    for (int rate = 4; rate <= 13; rate++) {
        struct tally pinned = {0}, any = {0};
        for (uint64_t seed = 0; seed < 2UL * GOODPUT_SEEDS; seed++) {
            struct scenario scenario = scenario_load_test(seed / 2, rate / 2.0, seed % 2);
            world_run(seed % 2 ? &pinned : &any, &scenario);
        }
        printf("%10.1f %20.1f%% %7ld %17.1f%% %7ld %9.1f%%\n", rate / 2.0,
               100 * share(pinned.whole, pinned.offered), pinned.broken,
               100 * share(any.whole, any.offered), any.broken,
               100 * share(any.at_size[0], any.promised));
    }
    return EXIT_SUCCESS;
}

static void print_sizing_row(int replicas, bool all_finest)
{
    int requests = MAX(SIZING_REQUESTS, SIZING_REQUESTS_EACH * replicas);
    printf("%8d %5s", replicas, all_finest ? "1" : "any");
    for (size_t i = 0; i < COUNT_OF(SIZING_RATES); i++) {
        struct tally tally = run_fleet(replicas, requests, SIZING_RATES[i], all_finest);
        printf("%8.1f (%3.0f)", 100 * share(tally.whole, tally.offered),
               100 * share(tally.at_size[0], tally.promised));
    }
    putchar('\n');
}

static int run_sizing(void)
{
    static const int fleets[] = {1, 3, 10, SIM_MAX_REPLICAS};
    printf("%% whole and on time (%% at size 1), by requests a second for each replica\n"
           "replicas  size");
    for (size_t i = 0; i < COUNT_OF(SIZING_RATES); i++)
        printf("%14.1f", SIZING_RATES[i]);
    putchar('\n');
    for (int all_finest = 1; all_finest >= 0; all_finest--)
        for (size_t i = 0; i < COUNT_OF(fleets); i++)
            print_sizing_row(fleets[i], all_finest);
    return EXIT_SUCCESS;
}

static bool read_number(long *number, const char *text)
{
    char *end;
    *number = strtol(text, &end, 10);
    return end != text && !*end && *number >= 0;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "goodput") == 0)
        return run_goodput();
    if (argc == 2 && strcmp(argv[1], "sizing") == 0)
        return run_sizing();
    long first = 0, count = argc > 1 ? 1 : DEFAULT_SEEDS;
    if (argc > 3 || (argc > 1 && !read_number(&first, argv[1])) ||
        (argc > 2 && !read_number(&count, argv[2]))) {
        fprintf(stderr,
                "usage: simulate [FIRST_SEED [SEEDS]] | simulate goodput | simulate sizing\n");
        return EXIT_FAILURE;
    }
    return run_seeds(first, count);
}
