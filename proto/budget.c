/* Names are compared by their letters and digits alone, so that `latency_budget_ms`,
 * `latencyBudgetMs` and `X-Latency-Budget-Ms` are one. A near miss is two edits from a field's
 * name, or one of the ways in which people shorten it. */
#include "proto/budget.h"

#include "proto/fields.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { NAME_SIZE = 48, NEAR_EDITS = 2, PEEK_SIZE = 4096 };

static const struct budget_field {
    const char *name, *letters;
    const char *stem; /* any name that holds this is meant for the field */
    const char *short_forms[8];
    size_t offset;
    bool whole, exact;
} budget_fields[] = {
    {.name = "first_token_budget_ms",
     .letters = "firsttokenbudgetms",
     .stem = "firsttoken",
     .short_forms = {"ttftbudget", "ttftbudgetms", "ttftms"},
     .offset = offsetof(struct wire_budget, first_token_ms)},
    {.name = "latency_budget_ms",
     .letters = "latencybudgetms",
     .stem = "latencybudget",
     .short_forms = {"budget", "budgetms", "latency", "latencyms", "maxlatencyms", "timebudgetms",
                     "deadlinems"},
     .offset = offsetof(struct wire_budget, latency_ms)},
    {.name = "max_chunk_size",
     .letters = "maxchunksize",
     .short_forms = {"maxchunk", "maximumchunksize", "chunksizemax"},
     .offset = offsetof(struct wire_budget, max_chunk_size),
     .whole = true},
    {.name = "chunk_size",
     .letters = "chunksize",
     .short_forms = {"chunk"},
     .offset = offsetof(struct wire_budget, chunk_size),
     .whole = true,
     .exact = true},
};

static void keep_letters(char letters[NAME_SIZE], const char *name)
{
    if (tolower((unsigned char)name[0]) == 'x' && (name[1] == '-' || name[1] == '_'))
        name += 2;
    size_t size = 0;
    for (; *name && size < NAME_SIZE - 1; name++)
        if (isalnum((unsigned char)*name))
            letters[size++] = (char)tolower((unsigned char)*name);
    letters[size] = '\0';
}

static bool within_edits(const char *a, const char *b, int edits)
{
    while (*a && *a == *b)
        a++, b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= (size_t)edits;
    return edits > 0 && (within_edits(a + 1, b + 1, edits - 1) ||
                         within_edits(a + 1, b, edits - 1) || within_edits(a, b + 1, edits - 1));
}

static bool resembles(const char *letters, const struct budget_field *field)
{
    for (const char *const *form = field->short_forms; *form; form++)
        if (strcmp(letters, *form) == 0)
            return true;
    return (field->stem && strstr(letters, field->stem)) ||
           within_edits(letters, field->letters, NEAR_EDITS);
}

/* Leaves `*found` NULL for a name that is none of ours. */
static int find_field(const struct budget_field **found, const char *name, struct error *err)
{
    char letters[NAME_SIZE];
    keep_letters(letters, name);
    *found = NULL;
    for (size_t i = 0; i < COUNT_OF(budget_fields); i++) {
        const struct budget_field *field = &budget_fields[i];
        if (strcmp(letters, field->letters) == 0) {
            *found = field;
            return 0;
        }
        if (resembles(letters, field))
            return error_set(err, -EINVAL, "`%.80s` is not known; did you mean `%s`?", name,
                             field->name);
    }
    return 0;
}

static int set_field(struct wire_budget *budget, const struct budget_field *field, const char *name,
                     double value, struct error *err)
{
    if (field->whole && !(value >= 1 && value <= INT_MAX && value == floor(value)))
        return error_set(err, -EINVAL, "`%.80s` must be a positive integer", name);
    if (!(value > 0 && isfinite(value)))
        return error_set(err, -EINVAL, "`%.80s` must be a positive number of milliseconds", name);
    value = MAX(value, 1e-6); /* or it could underflow to "none" on the way to seconds */
    double *slot = (double *)((char *)budget + field->offset);
    if (field->exact && *slot > 0 && *slot != value)
        return error_set(err, -EINVAL, "`%s` is given as both %g and %g", field->name, *slot,
                         value);
    *slot = *slot > 0 ? MIN(*slot, value) : value;
    return 0;
}

/* NaN unless the text is one decimal number. */
static double parse_decimal(const char *text)
{
    char *end;
    double value = strtod(text, &end);
    return end == text || end[strspn(end, " \t")] || strpbrk(text, "xX") ? NAN : value;
}

int wire_budget_from_text(struct wire_budget *budget, const char *name, const char *value,
                          struct error *err)
{
    const struct budget_field *field;
    TRY(find_field(&field, name, err));
    return field ? set_field(budget, field, name, parse_decimal(value ? value : ""), err) : 0;
}

/* Where clients put the fields when they mix up the dialects, or post an SDK's arguments as is. */
static bool holds_fields(const char *key)
{
    return !strcmp(key, "parameters") || !strcmp(key, "extra_body") || !strcmp(key, "budget");
}

/* `foreign` names the member that `value` lies in, if budgets are not read there. */
static int search(struct wire_budget *budget, json_t *value, const char *foreign, struct error *err)
{
    size_t index;
    const char *key;
    json_t *member;
    json_array_foreach (value, index, member)
        TRY(search(budget, member, foreign, err));
    json_object_foreach (value, key, member) {
        const struct budget_field *field = NULL;
        bool nests = json_is_object(member) && holds_fields(key);
        if (!nests && !json_is_null(member))
            TRY(find_field(&field, key, err));
        if (field && foreign)
            return error_set(err, -EINVAL, "`%.80s` has no effect inside `%.80s`; move it out", key,
                             foreign);
        if (field)
            TRY(set_field(budget, field, key, json_number_value(member), err));
        else
            TRY(search(budget, member, nests ? foreign : key, err));
    }
    return 0;
}

int wire_budget_from_body(struct wire_budget *budget, json_t *body, struct error *err)
{
    return search(budget, body, NULL, err);
}

/* Inside a string the quotes would be escaped, so this finds only keys. */
static void peek_at(struct wire_budget *budget, const char *bytes, size_t size)
{
    char text[PEEK_SIZE + 1], key[NAME_SIZE];
    memcpy(text, bytes, size);
    text[size] = '\0';
    for (size_t i = 0; i < COUNT_OF(budget_fields); i++) {
        snprintf(key, sizeof key, "\"%s\":", budget_fields[i].name);
        const char *found = strstr(text, key);
        char *end;
        double value = found ? strtod(found + strlen(key), &end) : 0;
        struct error ignored;
        if (found && *end && strchr(",} \t\r\n", *end)) /* or the number may go on */
            set_field(budget, &budget_fields[i], key, value, &ignored);
    }
}

void wire_budget_peek(struct wire_budget *budget, struct wire_text body)
{
    size_t size = MIN(body.size, PEEK_SIZE);
    peek_at(budget, body.data, size);
    peek_at(budget, body.data + body.size - size, size);
}

int wire_request_start(double *unix_time, const char *value, struct error *err)
{
    bool prefixed = tolower((unsigned char)value[0]) == 't' && value[1] == '=';
    double time = parse_decimal(prefixed ? value + 2 : value);
    for (int unit = 0; unit < 3 && time >= 1e12; unit++)
        time /= 1000;
    if (!(time >= 1e9 && time < 1e12))
        return error_set(err, -EINVAL, "`X-Request-Start` must be a Unix time, as in t=%s",
                         "1700000000.123");
    *unix_time = time;
    return 0;
}
