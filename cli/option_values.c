/* The kinds of value that an option can have. A parser leaves its field alone if it fails. */
#include "cli/options.h"

#include "engine/base/macros.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

int parse_flag(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    (void)spec;
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *(bool *)field = i % 2;
            return 0;
        }
    return error_set(err, -EINVAL, "expected yes or no, not '%s'", text);
}

int parse_text(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    (void)spec;
    if (!*text)
        return error_set(err, -EINVAL, "must not be empty");
    *(const char **)field = text;
    return 0;
}

int parse_texts(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    struct option_texts *list = field;
    if (list->count == OPTION_MAX_LIST)
        return error_set(err, -EINVAL, "may be given at most %d times", OPTION_MAX_LIST);
    TRY(parse_text(&list->items[list->count], text, spec, err));
    list->count++;
    return 0;
}

/* Returns the text after the number, or NULL if there is no number in the option's range. */
static const char *scan_number(double *number, const char *text, const struct option_spec *spec)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && *number >= spec->field.min && *number <= spec->field.max ? end : NULL;
}

static int expected(const char *kind, const char *text, const struct option_spec *spec,
                    struct error *err)
{
    return error_set(err, -EINVAL, "expected %s from %.10g to %.10g, not '%s'", kind,
                     spec->field.min, spec->field.max, text);
}

int parse_double(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    double number;
    const char *rest = scan_number(&number, text, spec);
    if (!rest || *rest)
        return expected("a number", text, spec, err);
    *(double *)field = number;
    return 0;
}

int parse_float(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    double number = 0;
    TRY(parse_double(&number, text, spec, err));
    *(float *)field = (float)number;
    return 0;
}

int parse_int(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    double number;
    const char *rest = scan_number(&number, text, spec);
    if (!rest || *rest || number != floor(number))
        return expected("a whole number", text, spec, err);
    *(int *)field = (int)number;
    return 0;
}

int parse_ints(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    struct option_ints list = {0};
    const char *rest = text;
    do {
        if (list.count == OPTION_MAX_LIST)
            return error_set(err, -EINVAL, "expected at most %d numbers", OPTION_MAX_LIST);
        double number;
        rest = scan_number(&number, rest, spec);
        if (rest)
            rest += strspn(rest, " ");
        if (!rest || (*rest && *rest != ',') || number != floor(number))
            return expected("whole numbers with commas between them, each", text, spec, err);
        list.items[list.count++] = (int)number;
    } while (*rest++);
    *(struct option_ints *)field = list;
    return 0;
}

int parse_size(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    (void)spec;
    static const char units[] = "KMGT";
    char *rest;
    double bytes = strtod(text, &rest);
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        rest += rest[1] == 'i' || rest[1] == 'I' ? 2 : 1;
    }
    if (!(bytes >= 1 && bytes < 0x1p60) || (*rest && strcasecmp(rest, "B") != 0))
        return error_set(err, -EINVAL, "expected a size such as 512M or 4G, not '%s'", text);
    *(size_t *)field = (size_t)bytes;
    return 0;
}

int parse_u64(void *field, const char *text, const struct option_spec *spec, struct error *err)
{
    (void)spec;
    char *rest;
    errno = 0;
    uint64_t number = strtoull(text, &rest, 10);
    if (!isdigit((unsigned char)*text) || *rest || errno)
        return error_set(err, -EINVAL, "expected an unsigned 64-bit integer, not '%s'", text);
    *(uint64_t *)field = number;
    return 0;
}
