/* One definition of an option gives its flag, its key in the configuration file and its help.
 *
 *     struct settings { struct engine_options engine; int rounds; };
 *     static const struct option_spec round_options[] = {
 *         {"rounds", "N", OPTION_INT(struct settings, rounds, 1, 99), "How often (default 3)"},
 *         {0},
 *     };
 *     static const struct usage usage = {
 *         .command = "spin", .synopsis = "--model MODEL [OPTION]...", .description = "Spins.",
 *         .example = "catd spin --model ./model --rounds 5",
 *         .groups = {{"Spin", round_options, 0}, ENGINE_OPTIONS(struct settings, engine)},
 *     };
 *     struct settings settings = {.engine.reporter = terminal_reporter(), .rounds = 3};
 *     int status;
 *     if (!options_read(&settings, &usage, argc, argv, &status))
 *         return status;
 */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EXIT_USAGE = 2, USAGE_MAX_GROUPS = 6, OPTION_MAX_LIST = 32 };

struct option_spec;

/* Stores `text` in `field`, or says what was expected; the caller adds the option's name. */
typedef int option_parser(void *field, const char *text, const struct option_spec *spec,
                          struct error *err);

struct option_spec {
    const char *name;
    const char *value; /* how the help calls the value; NULL for a flag that takes none */
    struct option_field {
        option_parser *parse;
        size_t offset;
        double min, max;
    } field;
    const char *help;
};

/* An option that may be repeated, or a list with commas. */
struct option_texts {
    const char *items[OPTION_MAX_LIST];
    int count;
};
struct option_ints {
    int items[OPTION_MAX_LIST];
    int count;
};

option_parser parse_flag, parse_text, parse_texts, parse_int, parse_ints, parse_double, parse_float,
    parse_size, parse_u64;

// clang-format off
/* Does not compile unless the member has the type that the parser stores. */
#define OPTION_FIELD(parser, type, owner, member, low, high) \
    {_Generic(((owner *)0)->member, type: parser), offsetof(owner, member), low, high}
// clang-format on

#define OPTION_FLAG(owner, member) OPTION_FIELD(parse_flag, bool, owner, member, 0, 0)
/* The field borrows the text. */
#define OPTION_TEXT(owner, member) OPTION_FIELD(parse_text, const char *, owner, member, 0, 0)
#define OPTION_TEXTS(owner, member) \
    OPTION_FIELD(parse_texts, struct option_texts, owner, member, 0, 0)
#define OPTION_INT(owner, member, low, high) OPTION_FIELD(parse_int, int, owner, member, low, high)
#define OPTION_INTS(owner, member, low, high) \
    OPTION_FIELD(parse_ints, struct option_ints, owner, member, low, high)
#define OPTION_DOUBLE(owner, member, low, high) \
    OPTION_FIELD(parse_double, double, owner, member, low, high)
#define OPTION_FLOAT(owner, member, low, high) \
    OPTION_FIELD(parse_float, float, owner, member, low, high)
/* Bytes, with K, M, G or T for powers of 1024. */
#define OPTION_SIZE(owner, member) OPTION_FIELD(parse_size, size_t, owner, member, 0, 0)
#define OPTION_U64(owner, member) OPTION_FIELD(parse_u64, uint64_t, owner, member, 0, 0)

struct option_group {
    const char *title;
    const struct option_spec *options; /* ends with {0} */
    size_t offset;                     /* in the settings, of the struct that the options fill */
};

struct usage {
    const char *command, *synopsis, *description, *example;
    struct option_group groups[USAGE_MAX_GROUPS];
    struct option_spec operand; /* takes the one argument that is not an option, if it is set */
};

/* Returns false if the command must exit with `*status`, having printed its help or a mistake. */
bool options_read(void *settings, const struct usage *usage, int argc, char **argv, int *status);

/* The same without printing. Returns 1 if the help was asked for. */
int options_parse(void *settings, const struct usage *usage, int argc, char **argv,
                  struct error *err);

/* Sets one option by name, in which letter case does not matter and '_' stands for '-'. */
int options_set(void *settings, const struct usage *usage, const char *name, const char *text,
                struct error *err);

/* Prints a mistake that only the command can see, and returns EXIT_USAGE. */
int usage_fail(const struct usage *usage, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
