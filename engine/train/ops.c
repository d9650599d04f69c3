/* Products are OpenBLAS's and exponentials the kernel table's. The remaining loops go a block at a
 * time through restricted pointers, which is the form that compilers vectorise at -O2. */
#include "engine/train/ops.h"

#include "engine/base/macros.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

void linear_forward(float *out, enum store store, const float *x, const float *weight,
                    struct linear shape)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, shape.rows, shape.outputs, shape.inputs, 1,
                x, shape.inputs, weight, shape.inputs, store == ADD, out, shape.stride);
}

void linear_backward(float *d_x, float *d_weight, const float *d_out, const float *x,
                     const float *weight, struct linear shape)
{
    if (d_weight)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, shape.outputs, shape.inputs,
                    shape.rows, 1, d_out, shape.stride, x, shape.inputs, 1, d_weight, shape.inputs);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, shape.rows, shape.inputs, shape.outputs,
                1, d_out, shape.stride, weight, shape.inputs, 0, d_x, shape.inputs);
}

void norm_forward(float *out, const float *x, const float *gain, struct norm shape)
{
    for (size_t at = 0; at < (size_t)shape.rows * shape.width; at += shape.width)
        shape.kernels->normalise(out + at, x + at, gain, shape.width, shape.epsilon);
}

static void add_products(float *restrict sum, const float *restrict x, const float *restrict y,
                         float scale, int blocks)
{
    for (int i = 0; i < blocks * BLOCK; i++)
        sum[i] += x[i] * y[i] * scale;
}

static void multiply(float *restrict x, const float *restrict y, int blocks)
{
    for (int i = 0; i < blocks * BLOCK; i++)
        x[i] *= y[i];
}

void norm_backward(float *d_x, float *d_gain, float *d_out, const float *x, const float *gain,
                   struct norm shape)
{
    const struct kernels *kernels = shape.kernels;
    int width = shape.width, blocks = width / BLOCK;
    for (int row = 0; row < shape.rows; row++, d_x += width, d_out += width, x += width) {
        float scale = 1 / sqrtf(kernels->dot(x, x, blocks) / (float)width + shape.epsilon);
        if (d_gain)
            add_products(d_gain, d_out, x, scale, blocks);
        multiply(d_out, gain, blocks);
        float along = kernels->dot(d_out, x, blocks) / (float)width;
        kernels->add_scaled(d_x, d_out, scale, blocks);
        kernels->add_scaled(d_x, x, -along * scale * scale * scale, blocks);
    }
}

void swiglu_forward(float *out, const float *gate_up, int hidden, const struct kernels *kernels)
{
    memcpy(out, gate_up, hidden * sizeof *out);
    kernels->swiglu(out, gate_up + hidden, hidden / BLOCK);
}

static void gate_backward(float *restrict d_gate, float *restrict d_up, const float *restrict d_out,
                          const float *restrict gate, const float *restrict up, int blocks,
                          const struct kernels *kernels)
{
    for (int i = 0; i < blocks * BLOCK; i++)
        d_gate[i] = gate[i] > -80 ? gate[i] : -80; /* or its exponential would overflow */
    kernels->exponentiate(d_gate, blocks, 0, -1);
    for (int i = 0; i < blocks * BLOCK; i++) {
        float sigmoid = 1 / (1 + d_gate[i]), silu = gate[i] * sigmoid;
        d_gate[i] = d_out[i] * up[i] * (sigmoid + silu * (1 - sigmoid));
        d_up[i] = d_out[i] * silu;
    }
}

void swiglu_backward(float *d_gate_up, const float *d_out, const float *gate_up, int hidden,
                     const struct kernels *kernels)
{
    gate_backward(d_gate_up, d_gate_up + hidden, d_out, gate_up, gate_up + hidden, hidden / BLOCK,
                  kernels);
}

float softmax_forward(float *x, int blocks, float scale, float total, const struct kernels *kernels)
{
    float most = -INFINITY, maxima[BLOCK];
    for (int block = 0; block < blocks; block += BLOCK) {
        float here = kernels->block_maxima(maxima, x + block * BLOCK, MIN(blocks - block, BLOCK));
        most = MAX(most, here);
    }
    float sum = kernels->exponentiate(x, blocks, most, scale), factor = total / sum;
    for (int i = 0; i < blocks * BLOCK; i++)
        x[i] *= factor;
    return most * scale + logf(sum);
}

void softmax_backward(float *restrict gradient, const float *restrict probabilities, float expected,
                      int blocks)
{
    for (int i = 0; i < blocks * BLOCK; i++)
        gradient[i] = probabilities[i] * (gradient[i] - expected);
}

float logits_to_probabilities(float *logits, int vocabulary, float total,
                              const struct kernels *kernels)
{
    int blocks = DIV_UP(vocabulary, BLOCK);
    for (int i = vocabulary; i < blocks * BLOCK; i++)
        logits[i] = -INFINITY;
    return softmax_forward(logits, blocks, 1, total, kernels);
}

float cross_entropy(float *logits, int vocabulary, int target, float weight,
                    const struct kernels *kernels)
{
    float right = logits[target];
    float loss = logits_to_probabilities(logits, vocabulary, weight, kernels) - right;
    logits[target] -= weight;
    return loss;
}

float soft_cross_entropy(float *logits, int vocabulary, const float *target,
                         const struct kernels *kernels)
{
    int blocks = DIV_UP(vocabulary, BLOCK);
    float right = kernels->dot(logits, target, blocks);
    float loss = logits_to_probabilities(logits, vocabulary, 1, kernels) - right;
    kernels->add_scaled(logits, target, -1, blocks);
    return loss;
}

/* When nothing shrinks, the two middles are the same number. */
void shrink_forward(float *out, const float *stored, size_t size, int shrink)
{
    for (size_t i = 0; i < size; i++, stored += shrink)
        out[i] = (stored[(shrink - 1) / 2] + stored[shrink / 2]) / 2;
}

void shrink_backward(float *d_stored, const float *d_out, size_t size, int shrink)
{
    for (size_t i = 0; i < size; i++, d_stored += shrink) {
        d_stored[(shrink - 1) / 2] += d_out[i] / 2;
        d_stored[shrink / 2] += d_out[i] / 2;
    }
}
