/* Kernels that work along one row of floats. */
#pragma once

#ifndef HAS_EXP2_PARTS
/* 2^-127 has the bits of zero, so everything below it gives exactly that. */
INLINE floats fraction(floats x)
{
    x = larger(x, splat(-127));
    return x - round_down(x);
}

INLINE floats times_exp2(floats factor, floats x)
{
    ints exponent = __builtin_convertvector(round_down(larger(x, splat(-127))), ints);
    return factor * (floats)((words)(exponent + 127) << 23);
}
#endif

/* 2^x for x below 128, exact at 0. The relative error is 2e-7, or 1e-4 if `rough`. */
INLINE floats power_of_two(floats x, bool rough)
{
    floats f = fraction(x), p;
    if (rough) {
        p = fused(f, splat(0.077067F), splat(0.227645F));
        p = fused(f, p, splat(0.695117F));
    } else {
        p = fused(f, splat(0.00186718286F), splat(0.00901668762F));
        p = fused(f, p, splat(0.0558004471F));
        p = fused(f, p, splat(0.240164153F));
        p = fused(f, p, splat(0.693151363F));
    }
    return times_exp2(fused(f, p, splat(1)), x);
}

/* The largest lane, in every lane. */
INLINE floats largest_of(floats x)
{
#define STEP(distance) x = larger(x, SWAP_LANES(x, distance));
    EACH_DISTANCE(STEP)
#undef STEP
    return x;
}

static float dot(const float *x, const float *y, int blocks)
{
    const floats *a = (const floats *)x, *b = (const floats *)y;
    floats sums[4] = {0};
    for (int i = 0; i < blocks * VECTORS; i += 4) {
        UNROLL
        for (int j = 0; j < 4; j++)
            sums[j] = fused(a[i + j], b[i + j], sums[j]);
    }
    return sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void normalise(float *out, const float *x, const float *gain, int width, float epsilon)
{
    int blocks = DIV_UP(width, BLOCK);
    float scale = 1 / sqrtf(dot(x, x, blocks) / (float)width + epsilon);
    for (int i = 0; i < blocks * VECTORS; i++) {
        floats unit = ((const floats *)x)[i] * scale;
        if (gain)
            unit *= ((const floats *)gain)[i];
        ((floats *)out)[i] = unit;
    }
}

static void add_scaled(float *x, const float *y, float scale, int blocks)
{
    for (int i = 0; i < blocks * VECTORS; i++)
        ((floats *)x)[i] = fused(((const floats *)y)[i], splat(scale), ((floats *)x)[i]);
}

static void rope(float *x, const float *turns, float scale, int blocks)
{
    int half = blocks * VECTORS / 2;
    floats *first = (floats *)x, *second = first + half;
    const floats *cosines = (const floats *)turns, *sines = cosines + half;
    for (int i = 0; i < half; i++) {
        floats a = first[i] * scale, b = second[i] * scale;
        first[i] = fused(a, cosines[i], -(b * sines[i]));
        second[i] = fused(b, cosines[i], a * sines[i]);
    }
}

static void swiglu(float *gate, const float *up, int blocks)
{
    for (int i = 0; i < blocks * VECTORS; i++) {
        floats g = ((floats *)gate)[i];
        floats decay = power_of_two(larger(g, splat(-80)) * (float)-M_LOG2E, false);
        ((floats *)gate)[i] = g * ((const floats *)up)[i] / (1 + decay);
    }
}

static float block_maxima(float *maxima, const float *x, int blocks)
{
    const floats *in = (const floats *)x;
    floats overall = splat(-INFINITY);
    for (int block = 0; block < blocks; block++, in += VECTORS) {
        floats most = in[0];
        UNROLL
        for (int i = 1; i < VECTORS; i++)
            most = larger(most, in[i]);
        maxima[block] = largest_of(most)[0];
        overall = larger(overall, most);
    }
    return largest_of(overall)[0];
}

/* Sums one block's exponentials by lane, and stores them if there is an `out`. */
INLINE floats block_exponentials(float *out, const float *x, float shift, float scale)
{
    floats sum = {0};
    UNROLL
    for (int i = 0; i < VECTORS; i++) {
        floats e = power_of_two((((const floats *)x)[i] - shift) * (scale * (float)M_LOG2E), false);
        if (out)
            ((floats *)out)[i] = e;
        sum += e;
    }
    return sum;
}

static float block_masses(float *masses, const float *x, int blocks, float shift, float scale)
{
    double total = 0;
    for (int block = 0; block < blocks; block++, x += BLOCK) {
        masses[block] = sum_of(block_exponentials(NULL, x, shift, scale));
        total += masses[block];
    }
    return (float)total;
}

static float exponentiate(float *x, int blocks, float shift, float scale)
{
    floats total = {0};
    for (int block = 0; block < blocks; block++, x += BLOCK)
        total += block_exponentials(x, x, shift, scale);
    return sum_of(total);
}
