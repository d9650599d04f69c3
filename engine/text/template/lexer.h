/* Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks, as `transformers` sets
 * them. Comments and stripped white space never reach the parser. */
#pragma once

#include "engine/text/template/value.h"

enum token_kind {
    TOKEN_END, /* also every token after a failure */
    TOKEN_TEXT,
    TOKEN_OUTPUT, /* {{ */
    TOKEN_TAG,    /* {% */
    TOKEN_CLOSE,  /* of either */
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_LITERAL,
};

struct lexer {
    struct template_job *job;
    struct text source;
    size_t at, counted;  /* lines are counted up to `counted` */
    const char *closing; /* what ends the open tag; NULL outside one */
    int braces;

    enum token_kind kind; /* the current token */
    struct text spelling;
    struct value literal;
};

/* Copies the source, which is valid UTF-8, into the job, and reads the first token. */
void lexer_start(struct lexer *lexer, struct template_job *job, struct text source);
void lexer_advance(struct lexer *lexer);

/* Whether the current token is this name or symbol. lexer_accept() then steps over it. */
bool lexer_is(const struct lexer *lexer, const char *spelling);
bool lexer_accept(struct lexer *lexer, const char *spelling);

/* Each fails the job unless the current token is the wanted one. */
void lexer_expect(struct lexer *lexer, const char *spelling);
void lexer_expect_close(struct lexer *lexer);
struct text lexer_expect_name(struct lexer *lexer);
void lexer_unexpected(struct lexer *lexer, const char *wanted);

/* Fails the job with -ENOTSUP: 'the WHAT "NAME" is not supported'. */
void lexer_refuse(struct lexer *lexer, const char *what, struct text name);
