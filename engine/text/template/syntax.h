/* A parsed template. The comments list each kind's operands; those in brackets may be NULL. */
#pragma once

#include "engine/text/template/builtins.h"
#include "engine/text/template/lexer.h"
#include "engine/text/template/operators.h"

enum node_kind {
    NODE_LITERAL,
    NODE_VARIABLE,
    NODE_LIST,      /* [a chain of items] */
    NODE_DICT,      /* [a chain of keys and values in turn] */
    NODE_NAMESPACE, /* the same */
    NODE_SUBSCRIPT, /* container, key */
    NODE_SLICE,     /* container, [start], [stop], [step] */
    NODE_CALL,      /* [subject], [an argument for each parameter] */
    NODE_OPERATION, /* left, right */
    NODE_NOT,       /* operand */
    NODE_AND,       /* left, right */
    NODE_OR,        /* left, right */
    NODE_CHOICE,    /* condition, if true, [if false] */

    /* Statements. A body is a chain of them, and may be empty. */
    NODE_PRINT, /* expression */
    NODE_SET,   /* a variable or a namespace's subscript, expression */
    NODE_IF,    /* condition, body, else's body */
    NODE_FOR,   /* a chain of variables, expression, [condition], body, else's body */
    NODE_SCOPE, /* body */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    int line;
    struct node *operands[5];
    struct node *next; /* in a chain */
    union {
        struct value value; /* a literal, or a variable's name */
        const struct builtin *builtin;
        enum operation operation;
    };
};

struct parser {
    struct lexer lexer;
    int loops;         /* that enclose the current token */
    struct node spare; /* stands in for every node once the job has failed */
};

struct node *node_new(struct parser *parser, enum node_kind kind, struct node *first,
                      struct node *second);

/* A literal or a variable whose value is the next token, a name. */
struct node *parse_name(struct parser *parser, enum node_kind kind);

struct node *parse_expression(struct parser *parser);

/* Stops before an `if`, which in a loop's head is a filter. */
struct node *parse_disjunction(struct parser *parser);
