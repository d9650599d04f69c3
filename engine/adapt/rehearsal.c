#include "engine/adapt/rehearsal.h"

#include "engine/model/solo.h"
#include "engine/train/frozen.h"
#include "engine/train/tape.h"

#include <cblas.h>

enum {
    MAX_ROWS = (1 + PASSAGE_PROBES) * LESSON_TAIL,
    FARTHEST = 4096, /* position that gaps may reach */
    TILE_ROWS = 96,
};

struct rehearsal {
    const struct loaded *loaded;
    const struct stack_spec *spec;
    const struct kernels *kernels;
    int lists, vocabulary, positions;
    size_t logit_width, entry_size;
    struct arena arena;
    struct frozen *frozen;
    struct tape tape;

    struct tracer tracer;
    int traced, gap;
    float *inputs;
    float *entries, *seen; /* by list and token; those that the rows see are packed in `seen` */
    struct memory *memories;

    int targets[MAX_ROWS], target_count; /* the rows whose predictions count */
    float *outputs, *logits, *exact; /* by target; the last are the exact model's probabilities */
    double entropy;

    const bool *kept;
    float *effects, *scratch;
    const struct attention_view *view;
};

static void place(struct rehearsal *self)
{
    const struct stack_spec *spec = self->spec;
    struct arena *arena = &self->arena;
    size_t entries = (size_t)self->lists * LESSON_PROMPT;
    tape_place(&self->tape, arena, spec,
               (struct tape_limits){MAX_ROWS, self->positions, LESSON_PROMPT});
    ARENA_PLACE(arena, self->tracer.heads, (size_t)qkv_width(spec) * SPAN_TOKENS);
    ARENA_PLACE(arena, self->inputs, (size_t)spec->layers * LESSON_OLD * spec->width);
    ARENA_PLACE(arena, self->entries, entries * self->entry_size);
    ARENA_PLACE(arena, self->seen, entries * self->entry_size);
    ARENA_PLACE(arena, self->memories, self->lists);
    ARENA_PLACE(arena, self->outputs, (size_t)MAX_ROWS * spec->width);
    ARENA_PLACE(arena, self->logits, MAX_ROWS * self->logit_width);
    ARENA_PLACE(arena, self->exact, MAX_ROWS * self->logit_width);
    ARENA_PLACE(arena, self->scratch,
                (size_t)2 * TILE_ROWS * LESSON_OLD * pool_threads(self->loaded->pool));
}

static float *entry_of(const struct rehearsal *self, int list, int token)
{
    return self->entries + ((size_t)list * LESSON_PROMPT + token) * self->entry_size;
}

/* A call has one span's rows. RoPE's turns add up, so turning a key again moves it. */
static void note_layer(void *context, int layer, const float *inputs, int rows)
{
    struct rehearsal *self = context;
    const struct stack_spec *spec = self->spec;
    size_t size = spec->head_size, width = spec->width;
    const float *turns = self->tape.turns + size * self->gap * (self->traced / SPAN_TOKENS);
    for (int head = 0; head < spec->kv_heads; head++) {
        const float *key = self->tracer.heads + size * (spec->heads + head) * rows;
        float *entry = entry_of(self, layer * spec->kv_heads + head, self->traced);
        for (int row = 0; row < rows; row++, key += size, entry += 2 * size) {
            memcpy(entry, key, size * sizeof *key);
            memcpy(entry + size, key + size * spec->kv_heads * rows, size * sizeof *key);
            self->kernels->rope(entry, turns, 1, (int)(size / BLOCK));
        }
    }
    for (int row = 0; row < rows && self->traced < LESSON_OLD; row++)
        self->kernels->normalise(self->inputs +
                                     ((size_t)layer * LESSON_OLD + self->traced + row) * width,
                                 inputs + row * width, NULL, spec->width, spec->norm_epsilon);
    if (layer == spec->layers - 1)
        self->traced += rows;
}

/* The tokens follow the prompt and see no other rows. Those from `asked` on are to be predicted. */
static int add_rows(struct rehearsal *self, const int32_t *ids, int asked, int count,
                    struct error *err)
{
    struct tape *tape = &self->tape;
    const struct tensor *embedding =
        checkpoint_tensor(self->loaded->checkpoint, STACK_DECODER, 0, WEIGHT_EMBEDDING);
    int first = tape->rows, position = LESSON_PROMPT + LESSON_SPANS * self->gap;
    for (int i = 0; i + 1 < count; i++) {
        int row = tape->rows++;
        TRY(tensor_read(tape->input + (size_t)row * self->spec->width, embedding, ids[i], 1, err));
        tape->sights[row] =
            (struct sight){.position = position + i, .first = first, .end = row + 1};
        if (i + 1 >= asked)
            self->targets[self->target_count++] = row;
    }
    return 0;
}

static void predict(float *logits, struct rehearsal *self)
{
    size_t width = self->spec->width;
    tape_forward(&self->tape, self->frozen->layers);
    for (int i = 0; i < self->target_count; i++)
        memcpy(self->outputs + i * width, self->tape.output + self->targets[i] * width,
               width * sizeof(float));
    frozen_forward(logits, STORE, self->outputs, self->frozen->layers->frozen[WEIGHT_OUTPUT],
                   self->target_count);
}

/* Against the exact model. Leaves the logits' gradient in their place. */
static double cross_entropy_sum(const struct rehearsal *self)
{
    double sum = 0;
    for (size_t at = 0; at < self->target_count * self->logit_width; at += self->logit_width)
        sum += soft_cross_entropy(self->logits + at, self->vocabulary, self->exact + at,
                                  self->kernels);
    return sum;
}

static void predict_exactly(struct rehearsal *self)
{
    for (int list = 0; list < self->lists; list++)
        self->memories[list] =
            (struct memory){.entries = entry_of(self, list, 0), .count = LESSON_PROMPT};
    predict(self->exact, self);
    memcpy(self->logits, self->exact, self->target_count * self->logit_width * sizeof(float));
    for (int i = 0; i < self->target_count; i++)
        logits_to_probabilities(self->exact + i * self->logit_width, self->vocabulary, 1,
                                self->kernels);
    self->entropy = cross_entropy_sum(self);
}

int rehearsal_read(struct rehearsal *self, const struct lesson *lesson, struct random *random,
                   struct error *err)
{
    const struct passage *passage = &lesson->passage;
    int widest_gap = (self->positions - LESSON_TOKENS) / LESSON_SPANS;
    self->gap = random ? random_below(random, 1 + widest_gap) : 0;
    self->traced = self->tape.rows = self->target_count = 0;
    TRY(solo_trace(self->loaded->model, &self->tracer, lesson->ids, LESSON_PROMPT, SPAN_TOKENS,
                   err));
    TRY(add_rows(self, lesson->ids + LESSON_PROMPT, 1, LESSON_TAIL, err));
    for (int i = 0; i < passage->probe_count; i++) {
        const struct probe *probe = &passage->probes[i];
        TRY(add_rows(self, probe->ids, probe->asked, probe->count, err));
    }
    predict_exactly(self);
    return 0;
}

const float *rehearsal_inputs(const struct rehearsal *self)
{
    return self->inputs;
}

const float *rehearsal_exact(const struct rehearsal *self, int index)
{
    return self->exact + index * self->logit_width;
}

static void remember_kept(void *context, int list, int worker)
{
    (void)worker;
    const struct rehearsal *self = context;
    float *seen = self->seen + (size_t)list * LESSON_PROMPT * self->entry_size;
    int count = 0;
    for (int token = 0; token < LESSON_PROMPT; token++)
        if (token >= LESSON_OLD || self->kept[(size_t)list * LESSON_OLD + token])
            memcpy(seen + count++ * self->entry_size, entry_of(self, list, token),
                   self->entry_size * sizeof *seen);
    self->memories[list] = (struct memory){.entries = seen, .count = count};
}

double rehearsal_divergence(struct rehearsal *self, const bool *kept)
{
    self->kept = kept;
    pool_run(self->loaded->pool, self->lists, remember_kept, self);
    predict(self->logits, self);
    return cross_entropy_sum(self) - self->entropy;
}

/* Let r be an entry's weight over the sum of the weights that a query now sees. With the entry, the
 * output lies towards its value by r / (1 + r) of the way if it is dropped now, and by r / (1 - r)
 * if it is kept. The plain gradient, r, would have no bound for a dropped one. */
static void add_effects(float *restrict effects, const float *restrict weights,
                        const float *restrict signs, const float *restrict d_values, float d_mean)
{
    for (int i = 0; i < LESSON_OLD; i++)
        effects[i] += weights[i] / (1 + signs[i] * weights[i]) * (d_values[i] - d_mean);
}

static void bound(float *restrict x, float most)
{
    for (int i = 0; i < LESSON_OLD; i++)
        x[i] = x[i] < most ? x[i] : most;
}

static void measure_tile(const struct rehearsal *self, int head, int first, const float *signs,
                         float *scratch)
{
    const struct stack_spec *spec = self->spec;
    const struct attention_view *view = self->view;
    int size = spec->head_size, width = spec->heads * size;
    int list = view->layer * spec->kv_heads + head / (spec->heads / spec->kv_heads);
    int rows = MIN(TILE_ROWS, self->tape.rows - first);
    size_t at = (size_t)first * width + head * size;
    float *weights = scratch, *d_values = scratch + TILE_ROWS * LESSON_OLD;
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, LESSON_OLD, size, score_scale(spec),
                view->qkv + (size_t)first * qkv_width(spec) + head * size, qkv_width(spec),
                entry_of(self, list, 0), 2 * size, 0, weights, LESSON_OLD);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, LESSON_OLD, size, 1,
                view->d_out + at, width, entry_of(self, list, 0) + size, 2 * size, 0, d_values,
                LESSON_OLD);
    for (int row = 0; row < rows;
         row++, at += width, weights += LESSON_OLD, d_values += LESSON_OLD) {
        float log_sum = view->log_sums[head * self->tape.rows + first + row];
        bound(weights, log_sum + 20); /* or an exponential might overflow */
        self->kernels->exponentiate(weights, LESSON_OLD / BLOCK, log_sum, 1);
        add_effects(self->effects + (size_t)list * LESSON_OLD, weights, signs, d_values,
                    self->kernels->dot(view->d_out + at, view->out + at, size / BLOCK));
    }
}

static void measure_list(void *context, int kv_head, int worker)
{
    const struct rehearsal *self = context;
    const struct stack_spec *spec = self->spec;
    const bool *kept =
        self->kept + (size_t)(self->view->layer * spec->kv_heads + kv_head) * LESSON_OLD;
    float signs[LESSON_OLD];
    for (int i = 0; i < LESSON_OLD; i++)
        signs[i] = kept[i] ? -0.99F : 1; /* short of -1, as a kept entry's r may round to 1 */
    int group = spec->heads / spec->kv_heads;
    for (int head = kv_head * group; head < (kv_head + 1) * group; head++)
        for (int first = 0; first < self->tape.rows; first += TILE_ROWS)
            measure_tile(self, head, first, signs,
                         self->scratch + (size_t)2 * TILE_ROWS * LESSON_OLD * worker);
}

static void measure_layer(void *context, const struct attention_view *view)
{
    struct rehearsal *self = context;
    self->view = view;
    pool_run(self->loaded->pool, self->spec->kv_heads, measure_list, self);
}

void rehearsal_effects(float *effects, struct rehearsal *self)
{
    struct tape *tape = &self->tape;
    size_t width = self->spec->width;
    frozen_backward(self->outputs, self->logits, self->frozen->layers->frozen[WEIGHT_OUTPUT],
                    self->target_count);
    memset(tape->d_output, 0, tape->rows * width * sizeof(float));
    for (int i = 0; i < self->target_count; i++)
        memcpy(tape->d_output + self->targets[i] * width, self->outputs + i * width,
               width * sizeof(float));
    self->effects = memset(effects, 0, sizeof *effects * self->lists * LESSON_OLD);
    tape_backward(tape, NULL, self->frozen->layers);
}

int rehearsal_open(struct rehearsal **out, const struct loaded *loaded, struct error *err)
{
    CLEANUP(rehearsal_close) struct rehearsal *self = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    const struct model_info *info = model_info(loaded->model);
    self->loaded = loaded;
    self->spec = &info->spec->decoder;
    self->kernels = kernels_best();
    self->lists = self->spec->layers * self->spec->kv_heads;
    self->vocabulary = info->vocabulary;
    self->positions = CLAMP(info->spec->context, LESSON_TOKENS, FARTHEST);
    self->logit_width = ROUND_UP((size_t)info->vocabulary, BLOCK);
    self->entry_size = 2 * (size_t)self->spec->head_size;
    struct frozen_options options = {strcmp(info->weights, "f32") == 0 ? FORMAT_F32 : FORMAT_INT8,
                                     info->vocabulary, MAX_ROWS};
    TRY(frozen_open(&self->frozen, loaded->checkpoint, options, loaded->pool, err));
    place(self);
    TRY(arena_map(&self->arena, err));
    place(self);
    self->tape.memories = self->memories;
    self->tape.observe = measure_layer;
    self->tracer.layer = note_layer;
    self->tape.context = self->tracer.context = self;
    *out = TAKE(self);
    return 0;
}

void rehearsal_close(struct rehearsal *self)
{
    if (!self)
        return;
    frozen_close(self->frozen);
    arena_release(&self->arena);
    free(self);
}
