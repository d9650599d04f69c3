#include "engine/text/template/syntax.h"
#include "engine/text/template/template.h"

static struct node *parse_body(struct parser *parser);

static struct node *parse_block(struct parser *parser)
{
    lexer_expect_close(&parser->lexer);
    return parse_body(parser);
}

static struct node *parse_if(struct parser *parser)
{
    struct node *first = NULL;
    struct node **branch = &first;
    do {
        struct node *node = node_new(parser, NODE_IF, parse_disjunction(parser), NULL);
        node->operands[1] = parse_block(parser);
        *branch = node;
        branch = &node->operands[2];
    } while (lexer_accept(&parser->lexer, "elif"));
    if (lexer_accept(&parser->lexer, "else"))
        *branch = parse_block(parser);
    lexer_expect(&parser->lexer, "endif");
    return first;
}

static struct node *parse_for(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    struct node *node = node_new(parser, NODE_FOR, parse_name(parser, NODE_VARIABLE), NULL);
    for (struct node *last = node->operands[0]; last && lexer_accept(lexer, ","); last = last->next)
        last->next = parse_name(parser, NODE_VARIABLE);
    lexer_expect(lexer, "in");
    node->operands[1] = parse_disjunction(parser);
    if (lexer_accept(lexer, "if"))
        node->operands[2] = parse_expression(parser);
    parser->loops++;
    node->operands[3] = parse_block(parser);
    parser->loops--;
    if (lexer_accept(lexer, "else"))
        node->operands[4] = node_new(parser, NODE_SCOPE, parse_block(parser), NULL);
    lexer_expect(lexer, "endfor");
    return node;
}

static struct node *parse_set(struct parser *parser)
{
    struct node *target = parse_name(parser, NODE_VARIABLE);
    if (lexer_accept(&parser->lexer, "."))
        target = node_new(parser, NODE_SUBSCRIPT, target, parse_name(parser, NODE_LITERAL));
    if (parser->lexer.kind == TOKEN_CLOSE)
        lexer_refuse(&parser->lexer, "block", text_of("set ... endset"));
    lexer_expect(&parser->lexer, "=");
    return node_new(parser, NODE_SET, target, parse_expression(parser));
}

static struct node *parse_tag(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    if (lexer_accept(lexer, "if"))
        return parse_if(parser);
    if (lexer_accept(lexer, "for"))
        return parse_for(parser);
    if (lexer_accept(lexer, "set"))
        return parse_set(parser);
    if (parser->loops && lexer_accept(lexer, "break"))
        return node_new(parser, NODE_BREAK, NULL, NULL);
    if (parser->loops && lexer_accept(lexer, "continue"))
        return node_new(parser, NODE_CONTINUE, NULL, NULL);
    if (lexer_accept(lexer, "generation")) { /* marks text for training; it prints as it is */
        struct node *scope = node_new(parser, NODE_SCOPE, parse_block(parser), NULL);
        lexer_expect(lexer, "endgeneration");
        return scope;
    }
    lexer_refuse(lexer, "tag", lexer_expect_name(lexer));
    return &parser->spare;
}

static bool ends_body(const struct lexer *lexer)
{
    return lexer_is(lexer, "elif") || lexer_is(lexer, "else") || lexer_is(lexer, "endif") ||
           lexer_is(lexer, "endfor") || lexer_is(lexer, "endgeneration");
}

/* NULL at the end of a body. */
static struct node *parse_statement(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    enum token_kind kind = lexer->kind;
    struct value text = lexer->literal;
    lexer_advance(lexer);
    if (kind == TOKEN_TEXT) {
        struct node *literal = node_new(parser, NODE_LITERAL, NULL, NULL);
        literal->value = text;
        return node_new(parser, NODE_PRINT, literal, NULL);
    }
    if (kind == TOKEN_END || (kind == TOKEN_TAG && ends_body(lexer)))
        return NULL;
    struct node *node = kind == TOKEN_TAG
                            ? parse_tag(parser)
                            : node_new(parser, NODE_PRINT, parse_expression(parser), NULL);
    lexer_expect_close(lexer);
    return node;
}

/* Stops at the template's end, or at the name of a tag that ends a body. */
static struct node *parse_body(struct parser *parser)
{
    struct template_job *job = parser->lexer.job;
    struct node *first = NULL;
    if (!job_enter(job))
        return NULL;
    for (struct node **tail = &first; !job->status && (*tail = parse_statement(parser));)
        tail = &(*tail)->next;
    job_leave(job);
    return first;
}

const struct node *template_parse(struct template_job *job, struct text source)
{
    struct parser *parser = job_allocate(job, 1, sizeof *parser);
    if (!parser)
        return NULL;
    lexer_start(&parser->lexer, job, source);
    const struct node *tree = parse_body(parser);
    if (parser->lexer.kind != TOKEN_END)
        lexer_unexpected(&parser->lexer, "no more closing tags");
    return job->status ? NULL : tree;
}
