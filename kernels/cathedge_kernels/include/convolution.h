/* The detector's convolutions on a CPU. Most are 3 x 3, where Winograd's F(4 x 4, 3 x 3) needs a quarter of the
 * multiplications (Lavin and Gray 2016). Tensors are (row, column, channel) inside a margin of zeros. */
#ifndef CATHEDGE_CONVOLUTION_H
#define CATHEDGE_CONVOLUTION_H

#include <string.h>

/* Vectors must be as wide as the registers, or GCC keeps them in memory. */
#if defined(__x86_64__) && !defined(CE_NARROW)
#define CE_WIDEST __attribute__((target_clones("fma", "default"))) /* chosen when the module loads */
#define CE_LANES 8
#define CE_ZIP (ce_ints){0, 8, 1, 9, 2, 10, 3, 11}
#else
#define CE_WIDEST
#define CE_LANES 4
#define CE_ZIP (ce_ints){0, 4, 1, 5}
#endif
#define CE_INLINE static inline __attribute__((always_inline))
#define CE_UNROLLED _Pragma("GCC unroll 8")

enum { CE_BEFORE = 2, CE_AFTER = 4 };              /* the margin's pixels */
enum { CE_GROUP = 6, CE_BLOCK = 16, CE_DEEPEST = 64 }; /* pixels and channels made at once; the most channels */
enum { CE_VECTORS = CE_BLOCK / CE_LANES };
enum { CE_DIRECT, CE_WINOGRAD, CE_DOUBLED, CE_PLANES, CE_SIGMOID_PLANES };

typedef float ce_floats __attribute__((vector_size(4 * CE_LANES), aligned(4)));
typedef int ce_ints __attribute__((vector_size(4 * CE_LANES), aligned(4)));
#define CE_EACH_SUM(t, v) CE_UNROLLED for (int t = 0; t < CE_GROUP; t++) CE_UNROLLED for (int v = 0; v < CE_VECTORS; v++)
#define CE_AT(pointer) (*(ce_floats *)(pointer))
#define CE_WHERE(mask, a, b) ((ce_floats)(((mask) & (ce_ints)(a)) | (~(mask) & (ce_ints)(b))))

typedef struct {
    int form, side, stride, inputs, outputs, rectified;
    const float *weights, *bias;
    const float *in, *added; /* each points at pixel (0, 0); `added` may be null */
    float *out;
    int rows, columns;        /* of the convolution's own result */
    long in_pitch, out_pitch; /* floats from row to row */
    int first_task, share;    /* `share` pixels or tiles make a task */
    int by_block;             /* and only one block of channels: on few pixels, the time goes into reading weights */
} ce_layer;

/* CE_GROUP sums of CE_BLOCK channels, over `runs` runs of `length` adjacent inputs each. */
CE_INLINE void ce_multiply(const float *const *from, long pitch, int runs, int length, const float *weights, ce_floats sums[][CE_VECTORS]) {
    for (int run = 0; run < runs; run++)
        for (long k = run * pitch; k < run * pitch + length; k++, weights += CE_BLOCK) {
            CE_EACH_SUM(t, v) sums[t][v] += from[t][k] * CE_AT(weights + v * CE_LANES);
        }
}

CE_INLINE void ce_store(const ce_layer *l, long at, const ce_floats *sum) {
    ce_floats value = l->added ? *sum + CE_AT(l->added + at) : *sum;
    CE_AT(l->out + at) = l->rectified ? (ce_floats)((ce_ints)value & (value > 0)) : value;
}

CE_INLINE void ce_sigmoid(ce_floats *x) {
    const ce_floats zero = {0}, low = zero - 40, high = zero + 40;
    ce_floats power = CE_WHERE(*x < low, low, *x);
    power = CE_WHERE(power > high, high, power) * -1.442695041f;
    ce_floats rounded = power + 12582912.0f, rest = power - (rounded - 12582912.0f); /* 1.5 * 2^23 leaves no fraction */
    ce_floats series = 1 + rest * (0.6931472f + rest * (0.2402211f + rest * (0.05550327f + rest * (0.009676036f + rest * 0.001340043f))));
    *x = 1 / (1 + (ce_floats)((ce_ints)series + ((ce_ints)rounded << 23)));
}

CE_WIDEST static void ce_direct(const ce_layer *layer, int first, int stop, int lowest, int highest) {
    const ce_layer own = *layer, *l = &own; /* a copy, which no store can be thought to change */
    int pad = (l->side - 1) / 2, y = first / l->columns, x = first % l->columns;
    for (int pixel = first; pixel < stop; pixel += CE_GROUP) {
        const float *from[CE_GROUP];
        long to[CE_GROUP];
        CE_UNROLLED for (int t = 0; t < CE_GROUP; t++) { /* past the end, the last pixel is made again */
            from[t] = l->in + (y * l->stride - pad) * l->in_pitch + (x * l->stride - pad) * l->inputs;
            to[t] = (y * l->out_pitch + x * l->outputs) << (l->form == CE_DOUBLED);
            if (pixel + t + 1 < stop && ++x == l->columns) x = 0, y++;
        }
        for (int block = lowest; block < highest; block += CE_BLOCK) {
            ce_floats sums[CE_GROUP][CE_VECTORS];
            CE_EACH_SUM(t, v) sums[t][v] = CE_AT(l->bias + block + v * CE_LANES);
            ce_multiply(from, l->in_pitch, l->side, l->side * l->inputs, l->weights + block * l->side * l->side * l->inputs, sums);
            CE_UNROLLED for (int t = 0; t < CE_GROUP; t++) {
                for (int copy = 0; copy < (l->form == CE_DOUBLED ? 4 : 1); copy++) {
                    long at = to[t] + block + (copy >> 1) * l->out_pitch + (copy & 1) * l->outputs;
                    CE_UNROLLED for (int v = 0; v < CE_VECTORS; v++) ce_store(l, at + v * CE_LANES, &sums[t][v]);
                }
            }
        }
    }
}

/* A 1 x 1 convolution to at most eight channels, each in a plane of its own: a square of sums is made and turned. */
CE_WIDEST static void ce_planes(const ce_layer *layer, int first, int stop, int lowest, int highest) {
    const ce_layer own = *layer, *l = &own;
    int y = first / l->columns, x = first % l->columns;
    for (int pixel = first; pixel < stop; pixel += CE_LANES) {
        const float *from[CE_LANES];
        CE_UNROLLED for (int t = 0; t < CE_LANES; t++) {
            from[t] = l->in + y * l->in_pitch + x * l->inputs;
            if (++x == l->columns) x = 0, y++;
        }
        for (int c = lowest; c < highest; c += CE_LANES) {
            ce_floats sums[CE_LANES], zipped[CE_LANES];
            CE_UNROLLED for (int t = 0; t < CE_LANES; t++) sums[t] = CE_AT(l->bias + c);
            for (int k = 0; k < l->inputs; k++)
                CE_UNROLLED for (int t = 0; t < CE_LANES; t++) sums[t] += from[t][k] * CE_AT(l->weights + k * CE_BLOCK + c);
            CE_UNROLLED for (int round = 0; round < 1 + CE_LANES / 4; round++) {
                CE_UNROLLED for (int t = 0; t < CE_LANES; t++)
                    zipped[t] = __builtin_shuffle(sums[t / 2], sums[t / 2 + CE_LANES / 2], CE_ZIP + t % 2 * CE_LANES / 2);
                CE_UNROLLED for (int t = 0; t < CE_LANES; t++) sums[t] = zipped[t];
            }
            CE_UNROLLED for (int t = 0; t < CE_LANES; t++) {
                if (c + t >= highest) break;
                if (l->form == CE_SIGMOID_PLANES) ce_sigmoid(sums + t);
                CE_AT(l->out + (long)(c + t) * l->rows * l->columns + pixel) = sums[t];
            }
        }
    }
}

/* Six values along a line, times the transpose of B. */
CE_INLINE void ce_spread(const float *from, long step, float *to, long to_step) {
    ce_floats d0 = CE_AT(from), d1 = CE_AT(from + step), d2 = CE_AT(from + 2 * step);
    ce_floats d3 = CE_AT(from + 3 * step), d4 = CE_AT(from + 4 * step), d5 = CE_AT(from + 5 * step);
    ce_floats even = d4 - 4 * d2, odd = d3 - 4 * d1, near_even = d4 - d2, near_odd = d3 - d1;
    CE_AT(to) = 4 * (d0 - d2) + near_even, CE_AT(to + 5 * to_step) = (d5 - d3) - 4 * near_odd;
    CE_AT(to + to_step) = even + odd, CE_AT(to + 2 * to_step) = even - odd;
    CE_AT(to + 3 * to_step) = near_even + 2 * near_odd, CE_AT(to + 4 * to_step) = near_even - 2 * near_odd;
}

/* Six products along a line, times the transpose of A. */
CE_INLINE void ce_gather_four(const float *from, long step, ce_floats *to, int to_step) {
    ce_floats m1 = CE_AT(from + step), m2 = CE_AT(from + 2 * step), m3 = CE_AT(from + 3 * step), m4 = CE_AT(from + 4 * step);
    ce_floats sum = m1 + m2, difference = m1 - m2, far_sum = m3 + m4, far_difference = m3 - m4;
    to[0] = CE_AT(from) + sum + far_sum, to[to_step] = difference + 2 * far_difference;
    to[2 * to_step] = sum + 4 * far_sum, to[3 * to_step] = difference + 8 * far_difference + CE_AT(from + 5 * step);
}

/* The weights are (blocks, 36, inputs, CE_BLOCK), already times G. */
CE_WIDEST static void ce_winograd(const ce_layer *layer, int first, int stop, int lowest, int highest) {
    const ce_layer own = *layer, *l = &own;
    enum { PRODUCTS = CE_GROUP * CE_BLOCK };
    float spread[36 * CE_GROUP * CE_DEEPEST] __attribute__((aligned(64))), products[36 * PRODUCTS] __attribute__((aligned(64)));
    int across = (l->columns + 3) / 4, depth = l->inputs, plane = CE_GROUP * depth;
    for (int tile = first; tile < stop; tile += CE_GROUP) {
        int tops[CE_GROUP], lefts[CE_GROUP], count = stop - tile < CE_GROUP ? stop - tile : CE_GROUP;
        if (count < CE_GROUP) memset(spread, 0, 36 * plane * sizeof(float));
        for (int t = 0; t < count; t++) {
            tops[t] = (tile + t) / across * 4, lefts[t] = (tile + t) % across * 4;
            const float *corner = l->in + (tops[t] - 1) * l->in_pitch + (lefts[t] - 1) * depth;
            for (int c = 0; c < depth; c += CE_LANES) {
                ce_floats half[36];
                for (int row = 0; row < 6; row++) ce_spread(corner + row * l->in_pitch + c, depth, (float *)(half + 6 * row), CE_LANES);
                for (int column = 0; column < 6; column++) ce_spread((float *)(half + column), 6 * CE_LANES, spread + column * plane + t * depth + c, 6 * plane);
            }
        }
        for (int block = lowest; block < highest; block += CE_BLOCK) {
            for (int place = 0; place < 36; place++) {
                const float *from[CE_GROUP];
                ce_floats sums[CE_GROUP][CE_VECTORS];
                CE_UNROLLED for (int t = 0; t < CE_GROUP; t++) from[t] = spread + place * plane + t * depth;
                CE_EACH_SUM(t, v) sums[t][v] = (ce_floats){0};
                ce_multiply(from, 0, 1, depth, l->weights + (block * 36 + place * CE_BLOCK) * depth, sums);
                CE_EACH_SUM(t, v) CE_AT(products + place * PRODUCTS + t * CE_BLOCK + v * CE_LANES) = sums[t][v];
            }
            for (int t = 0; t < count; t++)
                for (int c = 0; c < CE_BLOCK; c += CE_LANES) {
                    ce_floats half[24], line[4], bias = CE_AT(l->bias + block + c);
                    for (int column = 0; column < 6; column++) ce_gather_four(products + column * PRODUCTS + t * CE_BLOCK + c, 6 * PRODUCTS, half + column, 6);
                    for (int row = 0; row < 4 && tops[t] + row < l->rows; row++) {
                        ce_gather_four((float *)(half + 6 * row), CE_LANES, line, 1);
                        long at = (tops[t] + row) * l->out_pitch + lefts[t] * l->outputs + block + c;
                        CE_UNROLLED for (int x = 0; x < 4; x++)
                            if (lefts[t] + x < l->columns) line[x] += bias, ce_store(l, at + x * l->outputs, line + x);
                    }
                }
        }
    }
}

CE_INLINE int ce_pieces(const ce_layer *l) {
    return l->form == CE_WINOGRAD ? ((l->rows + 3) / 4) * ((l->columns + 3) / 4) : l->rows * l->columns;
}

CE_INLINE int ce_shares(const ce_layer *l) { return (ce_pieces(l) + l->share - 1) / l->share; }

static void ce_convolve(const ce_layer *l, int task) {
    int first = (task - l->first_task) % ce_shares(l) * l->share, lowest = (task - l->first_task) / ce_shares(l) * CE_BLOCK;
    int stop = first + l->share < ce_pieces(l) ? first + l->share : ce_pieces(l);
    (l->form == CE_WINOGRAD ? ce_winograd : l->form >= CE_PLANES ? ce_planes : ce_direct)(l, first, stop, lowest, l->by_block ? lowest + CE_BLOCK : l->outputs);
}

#endif
