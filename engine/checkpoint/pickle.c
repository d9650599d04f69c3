/* An opcode takes at least a byte and pushes at most one value, so arrays as long as the pickle
 * cannot overflow. The opcodes are documented in Python's pickletools. */
#include "engine/checkpoint/pickle.h"

#include "engine/checkpoint/zip.h"

#include <string.h>

struct machine {
    struct pickle *pickle;
    const unsigned char *next, *end;
    const struct pickle_value **stack, **memo;
    size_t depth, value_count, item_count, memo_count, capacity;
    struct error *err;
};

static int damaged(const struct machine *m)
{
    return error_set(m->err, -EINVAL, "the pickle is damaged");
}

static int take(struct machine *m, const unsigned char **bytes, uint64_t size)
{
    if (size > (size_t)(m->end - m->next))
        return error_set(m->err, -EINVAL, "the pickle is cut short");
    *bytes = m->next;
    m->next += size;
    return 0;
}

static int push(struct machine *m, struct pickle_value value)
{
    m->pickle->values[m->value_count] = value;
    m->stack[m->depth++] = &m->pickle->values[m->value_count++];
    return 0;
}

static int push_kind(struct machine *m, enum pickle_kind kind)
{
    return push(m, (struct pickle_value){.kind = kind});
}

static int push_number(struct machine *m, enum pickle_kind kind, int64_t number)
{
    return push(m, (struct pickle_value){.kind = kind, .number = number});
}

/* The values stay readable at `*popped` until the next push. */
static int pop(struct machine *m, const struct pickle_value ***popped, size_t count)
{
    if (count > m->depth)
        return damaged(m);
    m->depth -= count;
    *popped = m->stack + m->depth;
    return 0;
}

/* The handlers. `argument` is the number that follows the opcode, or else the table's constant. */

static int ignore(struct machine *m, uint64_t argument)
{
    (void)m, (void)argument;
    return 0;
}

static int push_constant(struct machine *m, uint64_t kind)
{
    return push_kind(m, kind);
}

static int push_float(struct machine *m, uint64_t bits)
{
    return push_number(m, PICKLE_OTHER, (int64_t)bits);
}

/* Only the four-byte form can reach the sign bit. */
static int push_integer(struct machine *m, uint64_t bits)
{
    return push_number(m, PICKLE_INTEGER, (int32_t)bits);
}

static int push_long(struct machine *m, uint64_t size)
{
    const unsigned char *bytes;
    TRY(take(m, &bytes, size));
    if (size > 8 || (size && bytes[size - 1] & 0x80)) /* huge or negative: never a size */
        return push_kind(m, PICKLE_OTHER);
    return push_number(m, PICKLE_INTEGER, (int64_t)little_endian(bytes, size));
}

static int push_text(struct machine *m, uint64_t size)
{
    const unsigned char *bytes;
    TRY(take(m, &bytes, size));
    return push(m, (struct pickle_value){PICKLE_TEXT, size, .text = (const char *)bytes});
}

static int push_items(struct machine *m, const struct pickle_value **popped, size_t count)
{
    const struct pickle_value **items = m->pickle->items + m->item_count;
    for (size_t i = 0; i < count; i++)
        items[i] = popped[i];
    m->item_count += count;
    return push(m, (struct pickle_value){PICKLE_TUPLE, count, .items = items});
}

enum { TO_MARK = 255 };

/* Pops `*count` values or, if that is TO_MARK, a mark and all above it. */
static int pop_some(struct machine *m, const struct pickle_value ***popped, uint64_t *count)
{
    if (*count != TO_MARK)
        return pop(m, popped, *count);
    for (*count = 0; *count < m->depth; ++*count)
        if (m->stack[m->depth - 1 - *count]->kind == PICKLE_MARK)
            break;
    TRY(pop(m, popped, *count + 1));
    ++*popped;
    return 0;
}

static int make_tuple(struct machine *m, uint64_t count)
{
    const struct pickle_value **popped;
    TRY(pop_some(m, &popped, &count));
    return push_items(m, popped, count);
}

/* A list's items and an object's state (a state dict's `_metadata`) hold no weights. */
static int discard(struct machine *m, uint64_t count)
{
    const struct pickle_value **popped;
    return pop_some(m, &popped, &count);
}

static int set_items(struct machine *m, uint64_t count)
{
    const struct pickle_value **popped;
    TRY(pop_some(m, &popped, &count));
    if (count % 2 || !m->depth || m->stack[m->depth - 1]->kind != PICKLE_DICT)
        return damaged(m);
    for (size_t i = 0; i < count; i += 2)
        m->pickle->pairs[m->pickle->pair_count++] =
            (struct pickle_pair){m->stack[m->depth - 1], popped[i], popped[i + 1]};
    return 0;
}

static int memo_put(struct machine *m, uint64_t index)
{
    if (index >= m->capacity || !m->depth)
        return damaged(m);
    m->memo[index] = m->stack[m->depth - 1];
    return 0;
}

static int memo_append(struct machine *m, uint64_t unused)
{
    (void)unused;
    return memo_put(m, m->memo_count++);
}

static int memo_get(struct machine *m, uint64_t index)
{
    if (index >= m->capacity || !m->memo[index])
        return damaged(m);
    m->stack[m->depth++] = m->memo[index];
    return 0;
}

static bool spells(const struct pickle_value *text, const char *word)
{
    return text->size == strlen(word) && !memcmp(text->text, word, text->size);
}

static int global_from_stack(struct machine *m, uint64_t count)
{
    static const struct {
        const char *module, *name;
        enum pickle_kind kind;
        enum tensor_type type;
    } globals[] = {
        {"collections", "OrderedDict", .kind = PICKLE_DICT_CLASS},
        {"torch._utils", "_rebuild_tensor_v2", .kind = PICKLE_TENSOR_FUNCTION},
        {"torch._utils", "_rebuild_parameter", .kind = PICKLE_PARAMETER_FUNCTION},
        {"torch", "FloatStorage", PICKLE_STORAGE_CLASS, TENSOR_F32},
        {"torch", "HalfStorage", PICKLE_STORAGE_CLASS, TENSOR_F16},
        {"torch", "BFloat16Storage", PICKLE_STORAGE_CLASS, TENSOR_BF16},
    };
    const struct pickle_value **popped;
    TRY(pop(m, &popped, count));
    const struct pickle_value *module = popped[0], *name = popped[1];
    if (module->kind != PICKLE_TEXT || name->kind != PICKLE_TEXT)
        return damaged(m);
    for (size_t i = 0; i < COUNT_OF(globals); i++)
        if (spells(module, globals[i].module) && spells(name, globals[i].name))
            return push_number(m, globals[i].kind, globals[i].type);
    return error_set(
        m->err, -EINVAL,
        "the pickle uses %.*s.%.*s; only a state dict of f32, f16 or bf16 tensors is read",
        (int)MIN(module->size, 80), module->text, (int)MIN(name->size, 80), name->text);
}

static int global_from_lines(struct machine *m, uint64_t count)
{
    for (size_t i = 0; i < count; i++) {
        const unsigned char *newline = memchr(m->next, '\n', m->end - m->next);
        if (!newline)
            return damaged(m);
        TRY(push_text(m, newline - m->next));
        m->next++;
    }
    return global_from_stack(m, count);
}

static int push_built(struct machine *m, enum pickle_kind kind, const struct pickle_value *tuple)
{
    if (tuple->kind != PICKLE_TUPLE)
        return damaged(m);
    return push(m, (struct pickle_value){kind, tuple->size, .items = tuple->items});
}

static int record_storage(struct machine *m, uint64_t count)
{
    const struct pickle_value **popped;
    TRY(pop(m, &popped, count));
    return push_built(m, PICKLE_STORAGE, popped[0]);
}

static int record_call(struct machine *m, uint64_t count)
{
    const struct pickle_value **popped;
    TRY(pop(m, &popped, count));
    const struct pickle_value *wrapped = pickle_item(popped[1], 0, PICKLE_TENSOR);
    if (popped[0]->kind == PICKLE_DICT_CLASS)
        return push_kind(m, PICKLE_DICT);
    if (popped[0]->kind == PICKLE_TENSOR_FUNCTION)
        return push_built(m, PICKLE_TENSOR, popped[1]);
    if (popped[0]->kind == PICKLE_PARAMETER_FUNCTION && wrapped)
        return push(m, *wrapped);
    return damaged(m);
}

static const struct opcode {
    int (*run)(struct machine *m, uint64_t argument);
    unsigned char argument_bytes, constant;
} OPCODES[256] = {
    [0x80] = {ignore, 1, 0},                   /* PROTO */
    [0x95] = {ignore, 8, 0},                   /* FRAME */
    ['('] = {push_constant, 0, PICKLE_MARK},   /* MARK */
    ['}'] = {push_constant, 0, PICKLE_DICT},   /* EMPTY_DICT */
    [']'] = {push_constant, 0, PICKLE_OTHER},  /* EMPTY_LIST */
    ['N'] = {push_constant, 0, PICKLE_OTHER},  /* NONE */
    [0x88] = {push_constant, 0, PICKLE_OTHER}, /* NEWTRUE */
    [0x89] = {push_constant, 0, PICKLE_OTHER}, /* NEWFALSE */
    ['G'] = {push_float, 8, 0},                /* BINFLOAT */
    ['K'] = {push_integer, 1, 0},              /* BININT1 */
    ['M'] = {push_integer, 2, 0},              /* BININT2 */
    ['J'] = {push_integer, 4, 0},              /* BININT */
    [0x8a] = {push_long, 1, 0},                /* LONG1 */
    [0x8c] = {push_text, 1, 0},                /* SHORT_BINUNICODE */
    ['X'] = {push_text, 4, 0},                 /* BINUNICODE */
    [')'] = {make_tuple, 0, 0},                /* EMPTY_TUPLE */
    [0x85] = {make_tuple, 0, 1},               /* TUPLE1 */
    [0x86] = {make_tuple, 0, 2},               /* TUPLE2 */
    [0x87] = {make_tuple, 0, 3},               /* TUPLE3 */
    ['t'] = {make_tuple, 0, TO_MARK},          /* TUPLE */
    ['a'] = {discard, 0, 1},                   /* APPEND */
    ['e'] = {discard, 0, TO_MARK},             /* APPENDS */
    ['b'] = {discard, 0, 1},                   /* BUILD */
    ['s'] = {set_items, 0, 2},                 /* SETITEM */
    ['u'] = {set_items, 0, TO_MARK},           /* SETITEMS */
    ['q'] = {memo_put, 1, 0},                  /* BINPUT */
    ['r'] = {memo_put, 4, 0},                  /* LONG_BINPUT */
    [0x94] = {memo_append, 0, 0},              /* MEMOIZE */
    ['h'] = {memo_get, 1, 0},                  /* BINGET */
    ['j'] = {memo_get, 4, 0},                  /* LONG_BINGET */
    ['c'] = {global_from_lines, 0, 2},         /* GLOBAL, whose three values take three bytes */
    [0x93] = {global_from_stack, 0, 2},        /* STACK_GLOBAL */
    ['Q'] = {record_storage, 0, 1},            /* BINPERSID */
    ['R'] = {record_call, 0, 2},               /* REDUCE */
};

static int run(struct machine *m)
{
    for (;;) {
        const unsigned char *code, *argument;
        TRY(take(m, &code, 1));
        if (*code == '.') /* STOP */
            return m->depth == 1 ? 0 : damaged(m);
        const struct opcode *opcode = &OPCODES[*code];
        if (!opcode->run)
            return error_set(m->err, -EINVAL, "pickle opcode 0x%02x has no place in a state dict",
                             *code);
        TRY(take(m, &argument, opcode->argument_bytes));
        TRY(opcode->run(m, little_endian(argument, opcode->argument_bytes) + opcode->constant));
    }
}

int pickle_parse(struct pickle *pickle, const void *bytes, size_t size, struct error *err)
{
    size_t capacity = size + 1;
    CLEANUP(free) const struct pickle_value **stack = calloc(capacity, sizeof(void *));
    CLEANUP(free) const struct pickle_value **memo = calloc(capacity, sizeof(void *));
    pickle->values = calloc(capacity, sizeof *pickle->values);
    pickle->items = calloc(capacity, sizeof(void *));
    pickle->pairs = calloc(capacity / 2 + 1, sizeof *pickle->pairs);
    if (!stack || !memo || !pickle->values || !pickle->items || !pickle->pairs)
        return error_memory(err);
    struct machine machine = {
        .pickle = pickle,
        .next = bytes,
        .end = (const unsigned char *)bytes + size,
        .stack = stack,
        .memo = memo,
        .capacity = capacity,
        .err = err,
    };
    TRY(run(&machine));
    pickle->root = stack[0];
    return 0;
}

void pickle_release(struct pickle *pickle)
{
    free(pickle->values);
    free(pickle->items);
    free(pickle->pairs);
}

const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index,
                                       enum pickle_kind kind)
{
    if (!value || value->kind == PICKLE_TEXT || index >= value->size)
        return NULL;
    return value->items[index]->kind == kind ? value->items[index] : NULL;
}
