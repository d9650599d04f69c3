/* Walks the tree. Every node costs a step, and a string costs more by its length, which pays for
 * whatever then scans it: so the job's limits bound the time of any template. */
#include "engine/base/macros.h"
#include "engine/text/template/syntax.h"
#include "engine/text/template/template.h"

enum { STRING_BYTES_PER_STEP = 16 };

enum flow { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE };

/* As in Jinja, what one round of a loop sets is gone in the next. */
struct scope {
    struct template_job *job;
    struct builder *out;
    struct value variables;
    const struct scope *outer;
};

static struct value evaluate(const struct scope *scope, const struct node *node);
static enum flow run_body(const struct scope *scope, const struct node *body);

static struct value look_up(const struct scope *scope, struct value name)
{
    for (; scope; scope = scope->outer) {
        const struct value *found = value_find(scope->job, scope->variables, name);
        if (found)
            return *found;
    }
    bool function = builtin_find(BUILTIN_FUNCTION, name.string.text) ||
                    !text_compare(name.string.text, text_of("namespace"));
    return function ? (struct value){.kind = VALUE_FUNCTION} : UNDEFINED;
}

static struct value evaluate_items(const struct scope *scope, const struct node *item,
                                   enum value_kind kind)
{
    struct value container = value_container(scope->job, kind);
    for (; item; item = item->next) {
        struct value value = evaluate(scope, item);
        if (kind == VALUE_LIST) {
            value_append(scope->job, container, value);
        } else {
            item = item->next;
            value_put(scope->job, container, value, evaluate(scope, item));
        }
    }
    return container;
}

/* The kinds that need all their operands. */
static struct value apply(const struct scope *scope, const struct node *node)
{
    struct call call = {.job = scope->job, .subject = evaluate(scope, node->operands[0])};
    for (int i = 0; i < BUILTIN_MAX_ARGUMENTS; i++)
        call.arguments[i] = evaluate(scope, node->operands[1 + i]);
    if (scope->job->status)
        return UNDEFINED;
    scope->job->line = node->line;
    switch (node->kind) {
    case NODE_SUBSCRIPT:
        return value_subscript(call.job, call.subject, call.arguments[0]);
    case NODE_SLICE:
        return value_slice(call.job, call.subject, call.arguments);
    case NODE_OPERATION:
        return value_operate(call.job, node->operation, call.subject, call.arguments[0]);
    default:
        call.builtin = node->builtin;
        return call.builtin->run(&call);
    }
}

static bool holds(const struct scope *scope, const struct node *condition)
{
    return value_is_true(evaluate(scope, condition));
}

static struct value evaluate_node(const struct scope *scope, const struct node *node)
{
    switch (node->kind) {
    case NODE_LITERAL:
        return node->value;
    case NODE_VARIABLE:
        return look_up(scope, node->value);
    case NODE_LIST:
        return evaluate_items(scope, node->operands[0], VALUE_LIST);
    case NODE_DICT:
        return evaluate_items(scope, node->operands[0], VALUE_DICT);
    case NODE_NAMESPACE:
        return evaluate_items(scope, node->operands[0], VALUE_NAMESPACE);
    case NODE_NOT:
        return BOOLEAN(!holds(scope, node->operands[0]));
    case NODE_CHOICE:
        return evaluate(scope, node->operands[holds(scope, node->operands[0]) ? 1 : 2]);
    case NODE_AND:
    case NODE_OR: {
        struct value left = evaluate(scope, node->operands[0]);
        bool decided = value_is_true(left) == (node->kind == NODE_OR);
        return decided ? left : evaluate(scope, node->operands[1]);
    }
    default:
        return apply(scope, node);
    }
}

/* Undefined for a NULL node, and once the job has failed. */
static struct value evaluate(const struct scope *scope, const struct node *node)
{
    struct template_job *job = scope->job;
    if (!node || !job_enter(job))
        return UNDEFINED;
    job->line = node->line;
    struct value value = evaluate_node(scope, node);
    job_leave(job);
    if (value.kind == VALUE_STRING)
        job_spend(job, value.string.text.size / STRING_BYTES_PER_STEP);
    return job->status ? UNDEFINED : value;
}

static void run_set(const struct scope *scope, const struct node *target, struct value value)
{
    if (target->kind == NODE_VARIABLE) {
        value_put(scope->job, scope->variables, target->value, value);
        return;
    }
    struct value namespace = evaluate(scope, target->operands[0]);
    if (namespace.kind == VALUE_NAMESPACE)
        value_put(scope->job, namespace, target->operands[1]->value, value);
    else
        job_fail(scope->job, -EINVAL, "cannot set an attribute of %s", value_kind_name(namespace));
}

static struct scope inner_scope(const struct scope *outer)
{
    return (struct scope){outer->job, outer->out, value_container(outer->job, VALUE_DICT), outer};
}

/* Empties the scope, and gives the loop's variables their next values. */
static void begin_round(const struct scope *scope, const struct node *variable, struct value item)
{
    if (!job_spend(scope->job, 1))
        return;
    scope->variables.items->count = 0;
    struct items parts =
        variable->next ? value_iterate(scope->job, item) : (struct items){&item, 1, 1};
    size_t used = 0;
    for (; variable && used < parts.count; variable = variable->next)
        value_put(scope->job, scope->variables, variable->value, parts.at[used++]);
    if (variable || used < parts.count)
        job_fail(scope->job, -EINVAL, "the loop's variables do not match %zu values", parts.count);
}

static void describe_round(struct template_job *job, struct value loop, struct items items,
                           size_t index)
{
    const struct {
        const char *name;
        struct value value;
    } fields[] = {
        {"first", BOOLEAN(!index)},
        {"last", BOOLEAN(index + 1 == items.count)},
        {"index0", INTEGER(index)},
        {"index", INTEGER(index + 1)},
        {"revindex0", INTEGER(items.count - index - 1)},
        {"revindex", INTEGER(items.count - index)},
        {"length", INTEGER(items.count)},
        {"previtem", index ? items.at[index - 1] : UNDEFINED},
        {"nextitem", index + 1 < items.count ? items.at[index + 1] : UNDEFINED},
    };
    if (job->status)
        return;
    loop.items->count = 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        value_append(job, loop, STRING(string_of(fields[i].name)));
        value_append(job, loop, fields[i].value);
    }
}

static struct items filter_items(const struct scope *scope, const struct node *node,
                                 struct items items)
{
    struct value kept = value_container(scope->job, VALUE_LIST);
    for (size_t i = 0; i < items.count && !scope->job->status; i++) {
        begin_round(scope, node->operands[0], items.at[i]);
        if (holds(scope, node->operands[2]))
            value_append(scope->job, kept, items.at[i]);
    }
    return value_iterate(scope->job, kept);
}

static enum flow run_for(const struct scope *outer, const struct node *node)
{
    struct template_job *job = outer->job;
    struct items items = value_iterate(job, evaluate(outer, node->operands[1]));
    struct scope scope = inner_scope(outer);
    if (node->operands[2])
        items = filter_items(&scope, node, items);
    struct value loop = value_container(job, VALUE_NAMESPACE);
    bool finished_one = false; /* Jinja runs `else` unless a round reached the body's end */
    enum flow flow = FLOW_NEXT;
    for (size_t i = 0; i < items.count && flow != FLOW_BREAK && !job->status; i++) {
        begin_round(&scope, node->operands[0], items.at[i]);
        describe_round(job, loop, items, i);
        value_put(job, scope.variables, STRING(string_of("loop")), loop);
        flow = run_body(&scope, node->operands[3]);
        finished_one |= flow == FLOW_NEXT;
    }
    return finished_one ? FLOW_NEXT : run_body(outer, node->operands[4]);
}

static enum flow run_statement(const struct scope *scope, const struct node *node)
{
    switch (node->kind) {
    case NODE_PRINT:
        builder_append(scope->job, scope->out,
                       value_print(scope->job, evaluate(scope, node->operands[0])));
        return FLOW_NEXT;
    case NODE_SET:
        run_set(scope, node->operands[0], evaluate(scope, node->operands[1]));
        return FLOW_NEXT;
    case NODE_IF:
        return run_body(scope, node->operands[holds(scope, node->operands[0]) ? 1 : 2]);
    case NODE_FOR:
        return run_for(scope, node);
    case NODE_SCOPE: {
        struct scope inner = inner_scope(scope);
        return run_body(&inner, node->operands[0]);
    }
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static enum flow run_body(const struct scope *scope, const struct node *body)
{
    enum flow flow = FLOW_NEXT;
    for (; body && flow == FLOW_NEXT && job_enter(scope->job); body = body->next) {
        flow = run_statement(scope, body);
        job_leave(scope->job);
    }
    return flow;
}

struct string template_render(struct template_job *job, const struct node *tree,
                              struct value variables)
{
    struct builder out = {0};
    run_body(&(struct scope){job, &out, variables, NULL}, tree);
    return builder_string(&out);
}
