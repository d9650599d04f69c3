#include "engine/text/template/lexer.h"

#include "engine/base/macros.h"
#include "engine/text/utf8.h"

#include <ctype.h>
#include <utf8proc.h>

/* The source ends with a NUL, so looking one byte past a match is safe. */
static const char *here(const struct lexer *lexer)
{
    return lexer->source.data + lexer->at;
}

static bool skip(struct lexer *lexer, const char *spelling)
{
    bool found = !strncmp(here(lexer), spelling, strlen(spelling));
    lexer->at += found ? strlen(spelling) : 0;
    return found;
}

static struct text stripped(struct text text, enum sides sides)
{
    return string_strip((struct string){text, NULL}, NULL, sides).text;
}

static void skip_spaces(struct lexer *lexer)
{
    lexer->at = lexer->source.size - stripped(text_from(lexer->source, lexer->at), SIDE_LEFT).size;
}

/* `sign` is the byte before the closing delimiter, which has just been skipped. */
static void trim_after_tag(struct lexer *lexer, char sign, bool block)
{
    if (sign == '-')
        skip_spaces(lexer);
    else if (block && sign != '+')
        skip(lexer, "\n");
}

/* Takes from `text` the white space that the tag after it removes. */
static struct text trim_before_tag(const struct lexer *lexer, struct text text)
{
    const char *tag = text.data + text.size;
    if (tag[2] == '-')
        return stripped(text, SIDE_RIGHT);
    if (tag[2] == '+' || tag[1] == '{')
        return text;
    const char *newline = memrchr(text.data, '\n', text.size);
    size_t line = newline ? (size_t)(newline + 1 - text.data) : 0;
    bool starts_line = newline || text.data == lexer->source.data || text.data[-1] == '\n';
    return starts_line && !stripped(text_from(text, line), SIDE_LEFT).size
               ? text_slice(text, 0, line)
               : text;
}

static bool at_opening(const struct lexer *lexer)
{
    const char *at = here(lexer);
    return at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#');
}

static void read_text(struct lexer *lexer)
{
    size_t start = lexer->at;
    while (lexer->at < lexer->source.size && !at_opening(lexer))
        lexer->at++;
    struct text text = text_slice(lexer->source, start, lexer->at);
    if (lexer->at < lexer->source.size)
        text = trim_before_tag(lexer, text);
    lexer->kind = TOKEN_TEXT;
    lexer->literal = STRING((struct string){text, NULL});
}

/* A comment reads as empty text. */
static void read_opening(struct lexer *lexer)
{
    char type = here(lexer)[1];
    lexer->at += 2;
    lexer->at += *here(lexer) == '-' || *here(lexer) == '+';
    if (type != '#') {
        lexer->kind = type == '{' ? TOKEN_OUTPUT : TOKEN_TAG;
        lexer->closing = type == '{' ? "}}" : "%}";
        return;
    }
    const char *end = memmem(here(lexer), lexer->source.size - lexer->at, "#}", 2);
    if (!end) {
        job_fail(lexer->job, -EINVAL, "a comment is not closed");
        return;
    }
    const char *sign = end > here(lexer) ? end - 1 : end;
    lexer->at = (size_t)(end + 2 - lexer->source.data);
    trim_after_tag(lexer, *sign, true);
    lexer->kind = TOKEN_TEXT;
    lexer->literal = STRING(string_of(""));
}

static bool read_closing(struct lexer *lexer)
{
    bool block = lexer->closing[0] == '%';
    char sign = *here(lexer);
    size_t signs = sign == '-' || (block && sign == '+');
    if (lexer->braces || strncmp(here(lexer) + signs, lexer->closing, 2) != 0)
        return false;
    lexer->at += signs + 2;
    trim_after_tag(lexer, sign, block);
    lexer->closing = NULL;
    lexer->kind = TOKEN_CLOSE;
    return true;
}

/* The character that \xNN, \uNNNN, \UNNNNNNNN or an octal escape stands for, or -1. */
static int32_t read_numeric_escape(struct lexer *lexer)
{
    size_t wanted = skip(lexer, "x") ? 2 : skip(lexer, "u") ? 4 : skip(lexer, "U") ? 8 : 0;
    char digits[9] = {0};
    size_t found = strspn(here(lexer), wanted ? "0123456789abcdefABCDEF" : "01234567");
    size_t count = MIN(found, wanted ? wanted : 3);
    memcpy(digits, here(lexer), count);
    lexer->at += count;
    long code = strtol(digits, NULL, wanted ? 16 : 8);
    bool valid = code <= 0x10ffff && utf8proc_codepoint_valid((int32_t)code);
    return valid && count && count >= wanted ? (int32_t)code : -1;
}

/* Python's escapes, from after the backslash. An unknown one keeps its backslash. */
static void read_escape(struct lexer *lexer, struct builder *out)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *here(lexer);
    const char *simple = letter ? strchr(letters, letter) : NULL;
    int32_t code = '\\';
    if (skip(lexer, "\n"))
        return;
    if (simple) {
        code = (uint8_t)meanings[simple - letters];
        lexer->at++;
    } else if (!isascii(letter) || (letter && strchr("xuUN01234567", letter))) {
        code = read_numeric_escape(lexer);
    }
    if (code < 0) {
        lexer_refuse(lexer, "escape", (struct text){(char[]){'\\', letter}, 2});
        return;
    }
    uint8_t bytes[4];
    struct text character = {(char *)bytes, (size_t)utf8proc_encode_char(code, bytes)};
    builder_append(lexer->job, out, (struct string){character, NULL});
}

/* Neighbouring strings are one. */
static void read_string(struct lexer *lexer)
{
    struct builder out = {0};
    while ((*here(lexer) == '"' || *here(lexer) == '\'') && !lexer->job->status) {
        char quote[] = {lexer->source.data[lexer->at++], '\0'};
        while (!lexer->job->status && !skip(lexer, quote)) {
            if (lexer->at == lexer->source.size)
                job_fail(lexer->job, -EINVAL, "a string is not closed");
            else if (skip(lexer, "\\"))
                read_escape(lexer, &out);
            else
                builder_append(lexer->job, &out,
                               (struct string){{lexer->source.data + lexer->at++, 1}, NULL});
        }
        if (!lexer->job->status)
            skip_spaces(lexer);
    }
    lexer->kind = TOKEN_LITERAL;
    lexer->literal = STRING((struct string){builder_string(&out).text, NULL});
}

static void skip_word(struct lexer *lexer)
{
    while (isalnum((uint8_t)*here(lexer)) || *here(lexer) == '_')
        lexer->at++;
}

static void read_number(struct lexer *lexer)
{
    size_t start = lexer->at;
    bool attribute = here(lexer)[-1] == '.'; /* as in list.0.1 */
    skip_word(lexer);
    if (!attribute && *here(lexer) == '.' && isdigit((uint8_t)here(lexer)[1]) && skip(lexer, "."))
        skip_word(lexer);
    char *end;
    errno = 0;
    lexer->kind = TOKEN_LITERAL;
    lexer->literal = INTEGER(strtoll(lexer->source.data + start, &end, 10));
    if (errno || end != here(lexer))
        lexer_refuse(lexer, "number", text_slice(lexer->source, start, lexer->at));
}

static void read_symbol(struct lexer *lexer)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    lexer->kind = TOKEN_SYMBOL;
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (skip(lexer, pairs[i]))
            return;
    int32_t symbol = utf8_next(lexer->source, &lexer->at);
    lexer->braces += (symbol == '{') - (symbol == '}' && lexer->braces);
}

static void read_inside_tag(struct lexer *lexer)
{
    uint8_t first = (uint8_t)*here(lexer);
    if (first == '"' || first == '\'') {
        read_string(lexer);
    } else if (isdigit(first)) {
        read_number(lexer);
    } else if (isalpha(first) || first == '_') {
        skip_word(lexer);
        lexer->kind = TOKEN_NAME;
    } else if (!read_closing(lexer)) {
        read_symbol(lexer);
    }
}

void lexer_advance(struct lexer *lexer)
{
    lexer->kind = TOKEN_END;
    if (lexer->job->status)
        return;
    if (lexer->closing)
        skip_spaces(lexer);
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->job->line += lexer->source.data[lexer->counted] == '\n';
    size_t start = lexer->at;
    if (start == lexer->source.size)
        return;
    if (lexer->closing)
        read_inside_tag(lexer);
    else if (at_opening(lexer))
        read_opening(lexer);
    else
        read_text(lexer);
    lexer->spelling = text_slice(lexer->source, start, lexer->at);
}

/* Jinja reads CRLF and CR as LF, and drops one final newline. */
void lexer_start(struct lexer *lexer, struct template_job *job, struct text source)
{
    *lexer = (struct lexer){.job = job, .source = text_of("")};
    job->line = 1;
    char *copy = job_allocate(job, source.size + 1, 1);
    if (!copy)
        return;
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++) {
        if (source.data[i] == '\r')
            copy[size++] = '\n';
        else if (source.data[i] != '\n' || !i || source.data[i - 1] != '\r')
            copy[size++] = source.data[i];
    }
    if (size && copy[size - 1] == '\n')
        copy[--size] = '\0';
    lexer->source = (struct text){copy, size};
    lexer_advance(lexer);
}

bool lexer_is(const struct lexer *lexer, const char *spelling)
{
    return (lexer->kind == TOKEN_NAME || lexer->kind == TOKEN_SYMBOL) &&
           !text_compare(lexer->spelling, text_of(spelling));
}

bool lexer_accept(struct lexer *lexer, const char *spelling)
{
    bool found = lexer_is(lexer, spelling);
    if (found)
        lexer_advance(lexer);
    return found;
}

void lexer_unexpected(struct lexer *lexer, const char *wanted)
{
    if (lexer->kind == TOKEN_END)
        job_fail(lexer->job, -EINVAL, "expected %s before the end", wanted);
    else
        job_fail(lexer->job, -ENOTSUP, "expected %s, not \"%.*s\"", wanted,
                 (int)MIN(lexer->spelling.size, 40), lexer->spelling.data);
}

void lexer_expect(struct lexer *lexer, const char *spelling)
{
    if (!lexer_accept(lexer, spelling))
        lexer_unexpected(lexer, spelling);
}

void lexer_expect_close(struct lexer *lexer)
{
    if (lexer->kind != TOKEN_CLOSE)
        lexer_unexpected(lexer, "the tag's end");
    lexer_advance(lexer);
}

struct text lexer_expect_name(struct lexer *lexer)
{
    struct text name = lexer->kind == TOKEN_NAME ? lexer->spelling : text_of("");
    if (!name.size)
        lexer_unexpected(lexer, "a name");
    lexer_advance(lexer);
    return name;
}

void lexer_refuse(struct lexer *lexer, const char *what, struct text name)
{
    job_fail(lexer->job, -ENOTSUP, "the %s \"%.*s\" is not supported", what,
             (int)MIN(name.size, 40), name.data);
}
