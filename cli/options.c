/* Reads a command line by a command's table of options, and prints the table as its help. */
#include "cli/options.h"

#include "engine/base/macros.h"

#include <ctype.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_OPTIONS = 96, FIRST_CODE = 256, HELP_COLUMN = 30, HELP_WIDTH = 80 };

/* A command's options in one list, each with its offset in the whole settings. */
struct option_list {
    struct option_spec specs[MAX_OPTIONS];
    int count;
};

static void list_options(struct option_list *list, const struct usage *usage)
{
    list->count = 0;
    for (int g = 0; g < USAGE_MAX_GROUPS && usage->groups[g].options; g++) {
        const struct option_group *group = &usage->groups[g];
        for (int i = 0; group->options[i].name && list->count < MAX_OPTIONS; i++) {
            list->specs[list->count] = group->options[i];
            list->specs[list->count++].field.offset += group->offset;
        }
    }
}

static int store(void *settings, const struct option_spec *spec, const char *text,
                 struct error *err)
{
    return spec->field.parse((char *)settings + spec->field.offset, text, spec, err);
}

static bool is_spelling_of(const char *name, const char *typed)
{
    for (; *name && *typed; name++, typed++)
        if (*name != (*typed == '_' ? '-' : tolower((unsigned char)*typed)))
            return false;
    return *name == *typed;
}

int options_set(void *settings, const struct usage *usage, const char *name, const char *text,
                struct error *err)
{
    struct option_list list;
    list_options(&list, usage);
    for (int i = 0; i < list.count; i++)
        if (is_spelling_of(list.specs[i].name, name)) {
            int status = store(settings, &list.specs[i], text, err);
            return status < 0 ? error_wrap(err, status, "%s", name) : 0;
        }
    return error_set(err, -EINVAL, "unknown option '%s'", name);
}

static int explain_refusal(const struct option_list *list, const char *argument, struct error *err)
{
    if (optopt >= FIRST_CODE) {
        const struct option_spec *spec = &list->specs[optopt - FIRST_CODE];
        return error_set(err, -EINVAL, "--%s %s", spec->name,
                         spec->value ? "needs a value" : "takes no value");
    }
    if (optopt && optopt != 'h')
        return error_set(err, -EINVAL, "unknown option '-%c'", optopt);
    return error_set(err, -EINVAL, "unknown option '%.*s'", (int)strcspn(argument, "="), argument);
}

static int parse_operands(void *settings, const struct usage *usage, int count, char **operands,
                          struct error *err)
{
    int allowed = usage->operand.field.parse ? 1 : 0;
    if (count > allowed)
        return error_set(err, -EINVAL, "unexpected argument '%s'", operands[allowed]);
    if (count == 0 || !allowed)
        return 0;
    int status = store(settings, &usage->operand, operands[0], err);
    return status < 0 ? error_wrap(err, status, "%s", usage->operand.name) : 0;
}

int options_parse(void *settings, const struct usage *usage, int argc, char **argv,
                  struct error *err)
{
    struct option_list list;
    list_options(&list, usage);
    struct option flags[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < list.count; i++)
        flags[i + 1] =
            (struct option){list.specs[i].name, list.specs[i].value != NULL, NULL, FIRST_CODE + i};

    optind = 0; /* starts getopt afresh: a reload reads the command line again */
    opterr = 0;
    for (int code; (code = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (code == 'h')
            return 1;
        if (code < FIRST_CODE)
            return explain_refusal(&list, argv[optind - 1], err);
        const struct option_spec *spec = &list.specs[code - FIRST_CODE];
        int status = store(settings, spec, spec->value ? optarg : "yes", err);
        if (status < 0)
            return error_wrap(err, status, "--%s", spec->name);
    }
    return parse_operands(settings, usage, argc - optind, argv + optind, err);
}

/* Prints words from `column` on, starting each further line at `indent`. */
static void print_wrapped(const char *text, int column, int indent)
{
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > HELP_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
}

static void print_option(const struct option_spec *spec)
{
    int column = printf("  --%s %s", spec->name, spec->value ? spec->value : "");
    if (column > HELP_COLUMN - 2) {
        putchar('\n');
        column = 0;
    }
    printf("%*s", HELP_COLUMN - column, "");
    print_wrapped(spec->help, HELP_COLUMN, HELP_COLUMN);
}

static void print_help(const struct usage *usage)
{
    printf("Usage: catd %s %s\n\n", usage->command, usage->synopsis);
    print_wrapped(usage->description, 0, 0);
    for (int g = 0; g < USAGE_MAX_GROUPS && usage->groups[g].options; g++) {
        printf("\n%s:\n", usage->groups[g].title);
        for (const struct option_spec *spec = usage->groups[g].options; spec->name; spec++)
            print_option(spec);
    }
    printf("\nExample:\n  %s\n", usage->example);
}

int usage_fail(const struct usage *usage, const char *format, ...)
{
    struct error mistake;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(mistake.message, sizeof mistake.message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "catd: %s (see 'catd %s --help')\n", mistake.message, usage->command);
    return EXIT_USAGE;
}

bool options_read(void *settings, const struct usage *usage, int argc, char **argv, int *status)
{
    struct error err;
    int result = options_parse(settings, usage, argc, argv, &err);
    if (result > 0)
        print_help(usage);
    *status = result < 0 ? usage_fail(usage, "%s", err.message) : EXIT_SUCCESS;
    return result == 0;
}
