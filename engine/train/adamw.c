/* The banks are cut into a fixed number of pieces, so results do not depend on who runs which. */
#include "engine/train/adamw.h"

#include "engine/kernels/kernels.h"

#include <math.h>
#include <string.h>

enum { PIECES = 256, WARM_UP_STEPS = 20 };

static const float mean_decay = 0.9F, square_decay = 0.95F, weight_decay = 0.1F, epsilon = 1e-8F;
static const double warm_up = 0.03;

struct update {
    const struct adamw *adamw;
    struct bank *const *gradients;
    int count;
    float clip, rate, mean_gain, square_gain;
    double squares[PIECES];
};

static size_t piece_start(const struct update *update, int piece)
{
    return update->adamw->weights->size / BLOCK * piece / PIECES * BLOCK;
}

static void sum_piece(void *context, int piece, int worker)
{
    (void)worker;
    struct update *update = context;
    const struct kernels *kernels = kernels_best();
    size_t start = piece_start(update, piece), size = piece_start(update, piece + 1) - start;
    float *sum = update->gradients[0]->values + start;
    for (int i = 1; i < update->count; i++) {
        float *part = update->gradients[i]->values + start;
        kernels->add_scaled(sum, part, 1, (int)(size / BLOCK));
        memset(part, 0, size * sizeof *part);
    }
    update->squares[piece] = kernels->dot(sum, sum, (int)(size / BLOCK));
}

static void update_block(float *restrict weights, float *restrict means, float *restrict squares,
                         float *restrict gradients, const struct update *update, float kept)
{
    /* The moments of a token that never occurs would decay into subnormal numbers, which are slow.
     * They settle on this instead, far below epsilon. */
    const float least = 1e-30F;
    float clip = update->clip, mean_gain = update->mean_gain, square_gain = update->square_gain;
    for (int i = 0; i < BLOCK; i++) {
        float gradient = gradients[i] * clip;
        means[i] = mean_decay * means[i] + (1 - mean_decay) * gradient + least;
        squares[i] = square_decay * squares[i] + (1 - square_decay) * gradient * gradient + least;
        weights[i] =
            kept * weights[i] - mean_gain * means[i] / (sqrtf(squares[i] * square_gain) + epsilon);
        gradients[i] = 0;
    }
}

static void update_piece(void *context, int piece, int worker)
{
    (void)worker;
    const struct update *update = context;
    const struct adamw *adamw = update->adamw;
    const struct stored_weight *tensor = adamw->weights->tensors;
    size_t tensor_end = tensor_size(tensor), end = piece_start(update, piece + 1);
    for (size_t at = piece_start(update, piece); at < end; at += BLOCK) {
        while (at >= tensor_end)
            tensor_end += tensor_size(++tensor);
        update_block(adamw->weights->values + at, adamw->means->values + at,
                     adamw->squares->values + at, update->gradients[0]->values + at, update,
                     tensor->vector ? 1 : 1 - update->rate * weight_decay);
    }
}

/* `squares` is the gradient's squared norm. */
static int plan_update(struct update *update, double squares, double rate, double step,
                       struct error *err)
{
    if (!isfinite(squares))
        return error_set(err, -ERANGE,
                         "training diverged at step %.0f; try a lower learning rate than %g", step,
                         rate);
    update->clip = (float)(1 / fmax(1, sqrt(squares)));
    update->rate = (float)rate;
    update->mean_gain = (float)(rate / (1 - pow(mean_decay, step)));
    update->square_gain = (float)(1 / (1 - pow(square_decay, step)));
    return 0;
}

int adamw_step(const struct adamw *adamw, struct bank *const *gradients, int count, double rate,
               double step, struct pool *pool, struct error *err)
{
    struct update update = {.adamw = adamw, .gradients = gradients, .count = count};
    pool_run(pool, PIECES, sum_piece, &update);
    double squares = 0;
    for (int i = 0; i < PIECES; i++)
        squares += update.squares[i];
    TRY(plan_update(&update, squares, rate, step, err));
    pool_run(pool, PIECES, update_piece, &update);
    return 0;
}

int adam_step(const struct adam *adam, float *gradient, double rate, double step, struct error *err)
{
    struct update update = {0};
    TRY(plan_update(&update, kernels_best()->dot(gradient, gradient, (int)(adam->size / BLOCK)),
                    rate, step, err));
    for (size_t at = 0; at < adam->size; at += BLOCK)
        update_block(adam->weights + at, adam->means + at, adam->squares + at, gradient + at,
                     &update, 1);
    return 0;
}

double adamw_schedule(double done, double step)
{
    double rising = fmin(done / warm_up, step / WARM_UP_STEPS);
    return fmax(0, fmin(rising, (1 - done) / (1 - warm_up)));
}
