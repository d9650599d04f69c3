/* Recursive descent, with Jinja's precedence: from the loosest, `if`, `or`, `and`, `not`,
 * comparisons, + and -, ~, * // %, filters and tests, a sign, subscripts and calls. */
#include "engine/base/macros.h"
#include "engine/text/template/syntax.h"

struct node *node_new(struct parser *parser, enum node_kind kind, struct node *first,
                      struct node *second)
{
    struct template_job *job = parser->lexer.job;
    struct node *node = job_allocate(job, 1, sizeof *node);
    if (!node)
        return &parser->spare;
    *node = (struct node){.kind = kind, .line = job->line, .operands = {first, second}};
    return node;
}

static struct node *literal_new(struct parser *parser, struct value value)
{
    struct node *node = node_new(parser, NODE_LITERAL, NULL, NULL);
    node->value = value;
    return node;
}

static struct node *operation_new(struct parser *parser, enum operation operation,
                                  struct node *left, struct node *right)
{
    struct node *node = node_new(parser, NODE_OPERATION, left, right);
    node->operation = operation;
    return node;
}

static struct node *nested(struct parser *parser, struct node *(*parse)(struct parser *))
{
    if (!job_enter(parser->lexer.job))
        return &parser->spare;
    struct node *node = parse(parser);
    job_leave(parser->lexer.job);
    return node;
}

struct node *parse_name(struct parser *parser, enum node_kind kind)
{
    struct node *node = node_new(parser, kind, NULL, NULL);
    node->value = STRING((struct string){lexer_expect_name(&parser->lexer), NULL});
    return node;
}

/* Steps over the comma before an item, or over the closing bracket. */
static bool more_items(struct lexer *lexer, const char *closing, bool first)
{
    if (!first && !lexer_is(lexer, closing))
        lexer_expect(lexer, ",");
    return !lexer_accept(lexer, closing) && !lexer->job->status;
}

static struct node *parse_items(struct parser *parser, enum node_kind kind, const char *closing)
{
    struct node *node = node_new(parser, kind, NULL, NULL);
    struct node **tail = &node->operands[0];
    while (more_items(&parser->lexer, closing, tail == &node->operands[0])) {
        if (kind != NODE_LIST) {
            *tail = kind == NODE_DICT ? parse_expression(parser) : parse_name(parser, NODE_LITERAL);
            tail = &(*tail)->next;
            lexer_expect(&parser->lexer, kind == NODE_DICT ? ":" : "=");
        }
        *tail = parse_expression(parser);
        tail = &(*tail)->next;
    }
    return node;
}

/* An expression in parentheses, or a tuple, which is a list to us. */
static struct node *parse_parentheses(struct parser *parser)
{
    if (lexer_is(&parser->lexer, ")"))
        return parse_items(parser, NODE_LIST, ")");
    struct node *first = parse_expression(parser);
    if (!lexer_accept(&parser->lexer, ",")) {
        lexer_expect(&parser->lexer, ")");
        return first;
    }
    struct node *tuple = parse_items(parser, NODE_LIST, ")");
    first->next = tuple->operands[0];
    tuple->operands[0] = first;
    return tuple;
}

static int parameter_index(const struct builtin *builtin, struct text name)
{
    int index = 0;
    while (index < BUILTIN_MAX_ARGUMENTS && builtin->parameters[index] &&
           text_compare(name, text_of(builtin->parameters[index])))
        index++;
    return index;
}

static void parse_arguments(struct parser *parser, struct node *call, const struct builtin *builtin)
{
    struct lexer *lexer = &parser->lexer;
    for (int position = 0; more_items(lexer, ")", !position); position++) {
        struct text start = lexer->spelling;
        struct node *argument = parse_expression(parser);
        int index = position;
        if (argument->kind == NODE_VARIABLE && lexer_accept(lexer, "=")) {
            index = parameter_index(builtin, start);
            argument = parse_expression(parser);
        }
        if (index < BUILTIN_MAX_ARGUMENTS && builtin->parameters[index])
            call->operands[1 + index] = argument;
        else
            lexer_refuse(lexer, "argument", start);
    }
}

static struct node *parse_call(struct parser *parser, enum builtin_kind kind, struct text name,
                               struct node *subject)
{
    static const char *const kind_names[] = {"filter", "test", "method", "function"};
    const struct builtin *builtin = builtin_find(kind, name);
    if (!builtin) {
        lexer_refuse(&parser->lexer, kind_names[kind], name);
        return &parser->spare;
    }
    struct node *call = node_new(parser, NODE_CALL, subject, NULL);
    call->builtin = builtin;
    if (lexer_accept(&parser->lexer, "("))
        parse_arguments(parser, call, builtin);
    return call;
}

static struct node *parse_word(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    if (lexer_accept(lexer, "true") || lexer_accept(lexer, "True"))
        return literal_new(parser, BOOLEAN(true));
    if (lexer_accept(lexer, "false") || lexer_accept(lexer, "False"))
        return literal_new(parser, BOOLEAN(false));
    if (lexer_accept(lexer, "none") || lexer_accept(lexer, "None"))
        return literal_new(parser, NONE);
    struct text name = lexer->spelling;
    struct node *variable = parse_name(parser, NODE_VARIABLE);
    if (!text_compare(name, text_of("namespace")) && lexer_accept(lexer, "("))
        return parse_items(parser, NODE_NAMESPACE, ")");
    return lexer_is(lexer, "(") ? parse_call(parser, BUILTIN_FUNCTION, name, NULL) : variable;
}

static struct node *parse_primary(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    if (lexer->kind == TOKEN_NAME)
        return parse_word(parser);
    if (lexer_accept(lexer, "("))
        return parse_parentheses(parser);
    if (lexer_accept(lexer, "["))
        return parse_items(parser, NODE_LIST, "]");
    if (lexer_accept(lexer, "{"))
        return parse_items(parser, NODE_DICT, "}");
    if (lexer->kind != TOKEN_LITERAL)
        lexer_unexpected(lexer, "a value");
    struct node *literal = literal_new(parser, lexer->literal);
    lexer_advance(lexer);
    return literal;
}

static struct node *parse_subscript(struct parser *parser, struct node *container)
{
    struct lexer *lexer = &parser->lexer;
    struct node *key = lexer_is(lexer, ":") ? NULL : parse_expression(parser);
    struct node *node = node_new(parser, NODE_SUBSCRIPT, container, key);
    for (int bound = 2; bound <= 3 && lexer_accept(lexer, ":"); bound++) {
        node->kind = NODE_SLICE;
        if (!lexer_is(lexer, ":") && !lexer_is(lexer, "]"))
            node->operands[bound] = parse_expression(parser);
    }
    lexer_expect(lexer, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *container)
{
    struct lexer *lexer = &parser->lexer;
    struct text name = lexer->spelling;
    struct node *key =
        lexer->kind == TOKEN_LITERAL ? parse_primary(parser) : parse_name(parser, NODE_LITERAL);
    return lexer_is(lexer, "(") ? parse_call(parser, BUILTIN_METHOD, name, container)
                                : node_new(parser, NODE_SUBSCRIPT, container, key);
}

static struct node *parse_signed(struct parser *parser)
{
    if (lexer_accept(&parser->lexer, "-"))
        return operation_new(parser, OPERATION_SUBTRACT, literal_new(parser, INTEGER(0)),
                             nested(parser, parse_signed));
    for (struct node *node = parse_primary(parser);;) {
        if (lexer_accept(&parser->lexer, "."))
            node = parse_attribute(parser, node);
        else if (lexer_accept(&parser->lexer, "["))
            node = parse_subscript(parser, node);
        else
            return node;
    }
}

static struct node *parse_filtered(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    for (struct node *node = parse_signed(parser);;) {
        if (lexer_accept(lexer, "|")) {
            node = parse_call(parser, BUILTIN_FILTER, lexer_expect_name(lexer), node);
        } else if (lexer_accept(lexer, "is")) {
            bool negated = lexer_accept(lexer, "not");
            node = parse_call(parser, BUILTIN_TEST, lexer_expect_name(lexer), node);
            node = negated ? node_new(parser, NODE_NOT, node, NULL) : node;
        } else {
            if (lexer_is(lexer, "/") || lexer_is(lexer, "**"))
                lexer_refuse(lexer, "operator", lexer->spelling);
            return node;
        }
    }
}

/* Steps over one of the operations from `first` to `last` and returns it, or returns -1. */
static int accept_operation(struct lexer *lexer, int first, int last)
{
    for (int operation = first; operation <= last; operation++)
        if (lexer_accept(lexer, operation_symbol(operation)))
            return operation;
    return -1;
}

static struct node *parse_arithmetic(struct parser *parser, size_t level)
{
    static const int levels[][2] = {{OPERATION_ADD, OPERATION_SUBTRACT},
                                    {OPERATION_CONCATENATE, OPERATION_CONCATENATE},
                                    {OPERATION_MULTIPLY, OPERATION_MODULO}};
    if (level == COUNT_OF(levels))
        return parse_filtered(parser);
    struct node *node = parse_arithmetic(parser, level + 1);
    int operation;
    while ((operation = accept_operation(&parser->lexer, levels[level][0], levels[level][1])) >= 0)
        node = operation_new(parser, operation, node, parse_arithmetic(parser, level + 1));
    return node;
}

static struct node *parse_comparison(struct parser *parser)
{
    struct lexer *lexer = &parser->lexer;
    if (lexer_accept(lexer, "not"))
        return node_new(parser, NODE_NOT, nested(parser, parse_comparison), NULL);
    struct node *node = parse_arithmetic(parser, 0);
    bool negated = lexer_accept(lexer, "not");
    if (negated && !lexer_is(lexer, "in"))
        lexer_unexpected(lexer, "in");
    int operation = accept_operation(lexer, OPERATION_EQUAL, OPERATION_IN);
    if (operation < 0)
        return node;
    node = operation_new(parser, operation, node, parse_arithmetic(parser, 0));
    operation = accept_operation(lexer, OPERATION_EQUAL, OPERATION_IN);
    if (operation >= 0)
        lexer_refuse(lexer, "chained comparison", text_of(operation_symbol(operation)));
    return negated ? node_new(parser, NODE_NOT, node, NULL) : node;
}

static struct node *parse_conjunction(struct parser *parser)
{
    struct node *node = parse_comparison(parser);
    while (lexer_accept(&parser->lexer, "and"))
        node = node_new(parser, NODE_AND, node, parse_comparison(parser));
    return node;
}

struct node *parse_disjunction(struct parser *parser)
{
    struct node *node = parse_conjunction(parser);
    while (lexer_accept(&parser->lexer, "or"))
        node = node_new(parser, NODE_OR, node, parse_conjunction(parser));
    return node;
}

struct node *parse_expression(struct parser *parser)
{
    struct node *node = nested(parser, parse_disjunction);
    while (lexer_accept(&parser->lexer, "if")) {
        node = node_new(parser, NODE_CHOICE, nested(parser, parse_disjunction), node);
        if (lexer_accept(&parser->lexer, "else"))
            node->operands[2] = nested(parser, parse_expression);
    }
    return node;
}
