/* A block's part in the gradient and the Hessian: its rows' terms times the design's columns. */
#ifndef CENSLIK_PRODUCTS_H
#define CENSLIK_PRODUCTS_H

#include "blocks.h"

/* A later block of a design in C order. The processor's own prefetcher stops while a block is
 * worked on, so the loops that have arithmetic to hide it behind fetch a line each time round. */
typedef struct {
    uintptr_t next, end;
} lookahead;

/* The block after next, since the next would be wanted before it had come. After a short block, the
 * next problem's rows follow at once. */
static lookahead rows_ahead(fit_design design, size_t row, size_t n, size_t stride)
{
    if (design.column_stride != 1 || design.row_stride > 2 * (ptrdiff_t)design.columns)
        return (lookahead){(uintptr_t)design.data, (uintptr_t)design.data};
    const size_t bytes = (size_t)design.row_stride * sizeof(double);
    const uintptr_t next = (uintptr_t)design.data + (row + (n < FIT_BLOCK ? n : 2 * stride)) * bytes;
    return (lookahead){next, next + n * bytes};
}

/* total[k] += sum of term * factor * z[k], for a constant number of columns, held in registers.
 * `second` does the same for another factor, and shares the loads of z. */
INLINE void add_tile(const double *term, const double *factor, const double *second_term,
                     const double *second_factor, block_column *z, int columns, size_t n,
                     vec *total, vec *second_total, lookahead *ahead)
{
    vec a[6], b[6];
    uintptr_t line = ahead->next;
    const uintptr_t step = line < ahead->end ? 16 * LANES : 0;
    UNROLLED for (int k = 0; k < columns; k++) a[k] = total[k], b[k] = second_total[k];
    for (size_t i = 0; i < n; i += LANES) {
        UNROLLED for (int k = 0; k < LANES; k += 4) prefetch(line + 16 * (uintptr_t)k);
        line += step;
        const vec left = v_load(term + i) * v_load(factor + i);
        const vec second_left = v_load(second_term + i) * v_load(second_factor + i);
        UNROLLED for (int k = 0; k < columns; k++) {
            const vec right = v_load(z[k] + i);
            a[k] = v_fma(left, right, a[k]);
            b[k] = v_fma(second_left, right, b[k]);
        }
    }
    UNROLLED for (int k = 0; k < columns; k++) total[k] = a[k], second_total[k] = b[k];
    ahead->next = line;
}

/* One row of the gradient or Hessian, to be summed against some columns of the design. */
typedef struct {
    const double *term, *factor;
    vec *total;
} product_row;

static void add_pair(product_row a, product_row b, block_column *z, size_t columns, size_t n,
                     lookahead *ahead)
{
    while (columns) {
        const size_t width = columns <= 6 ? columns : columns <= 12 ? (columns + 1) / 2 : 6;
#define TILE(width)                                                                               \
    case width:                                                                                   \
        add_tile(a.term, a.factor, b.term, b.factor, z, width, n, a.total, b.total, ahead);       \
        break
        switch (width) { TILE(1); TILE(2); TILE(3); TILE(4); TILE(5); TILE(6); }
        z += width, a.total += width, b.total += width, columns -= width;
    }
}

/* Running totals, a vector each: the gradient, then rows of the Hessian's lower triangle. */
typedef struct {
    vec *data;
    size_t pitch;
    lookahead *ahead;
} running_totals;

/* The gradient and the square block of the Hessian for the columns from `first` on. Rows go two
 * at a time from the longest; a last odd one is paired with itself. */
static void add_square(const double *slope, const double *curvature, const double *ones,
                       block_column *z, size_t first, size_t columns, size_t n,
                       running_totals totals)
{
    vec *corner = totals.data + totals.pitch + first;
    product_row a = {slope, ones, totals.data + first};
    size_t width = columns;
    for (ptrdiff_t j = (ptrdiff_t)columns - 1; j >= -1; j -= 2) {
        const size_t row = first + (size_t)j;
        const product_row b =
            j >= 0 ? (product_row){curvature, z[row], corner + row * totals.pitch} : a;
        add_pair(a, b, z + first, width, n, totals.ahead);
        if (j < 1)
            break;
        a = (product_row){curvature, z[row - 1], corner + (row - 1) * totals.pitch};
        width = (size_t)j;
    }
}

/* Every sum of a narrow design in one loop, which has enough to do to hide its latencies. The
 * scale, if there is one, is constant. */
#define NARROW 4

INLINE void add_narrow(block_column *terms, block_column *z, int p, bool scaled, size_t n,
                       running_totals totals)
{
    vec sum[NARROW + 2][NARROW + 1];
    const int size = p + scaled;
    UNROLLED for (int j = 0; j < size; j++) {
        sum[0][j] = totals.data[j];
        UNROLLED for (int k = 0; k <= j; k++) sum[j + 1][k] = totals.data[(j + 1) * size + k];
    }
    for (size_t i = 0; i < n; i += LANES) {
        UNROLLED for (int k = 0; k < p * LANES; k += 8)
            prefetch(totals.ahead->next + 8 * (i * (size_t)p + (size_t)k));
        UNROLLED for (int j = 0; j < p; j++) {
            const vec x = v_load(z[j] + i), left = v_load(terms[ETA_ETA] + i) * x;
            sum[0][j] = v_fma(v_load(terms[D_ETA] + i), x, sum[0][j]);
            UNROLLED for (int k = 0; k <= j; k++)
                sum[j + 1][k] = v_fma(left, v_load(z[k] + i), sum[j + 1][k]);
            if (scaled)
                sum[size][j] = v_fma(v_load(terms[ETA_SCALE] + i), x, sum[size][j]);
        }
        if (scaled)
            sum[0][p] += v_load(terms[D_SCALE] + i), sum[size][p] += v_load(terms[SCALE_SCALE] + i);
    }
    UNROLLED for (int j = 0; j < size; j++) {
        totals.data[j] = sum[0][j];
        UNROLLED for (int k = 0; k <= j; k++) totals.data[(j + 1) * size + k] = sum[j + 1][k];
    }
}

static void add_narrow_products(block_column *terms, block_column *z, size_t p, bool scaled,
                                size_t n, running_totals totals)
{
#define OF_WIDTH(p)                                                                               \
    case p:                                                                                       \
        scaled ? add_narrow(terms, z, p, true, n, totals)                                         \
               : add_narrow(terms, z, p, false, n, totals);                                       \
        break
    switch (p) { OF_WIDTH(1); OF_WIDTH(2); OF_WIDTH(3); OF_WIDTH(4); }
}

static void add_gradient(block_column *terms, const double *ones, block_column *z, size_t p,
                         size_t q, size_t n, running_totals totals)
{
    const product_row mean = {terms[D_ETA], ones, totals.data};
    const product_row scale = {terms[D_SCALE], ones, totals.data + p};
    add_pair(mean, mean, z, p, n, totals.ahead);
    add_pair(scale, scale, z + p, q, n, totals.ahead);
}

static void add_products(block_column *terms, const double *ones, block_column *z, size_t p,
                         size_t q, size_t n, running_totals totals)
{
    add_square(terms[D_ETA], terms[ETA_ETA], ones, z, 0, p, n, totals);
    if (!q)
        return;
    add_square(terms[D_SCALE], terms[SCALE_SCALE], ones, z, p, q, n, totals);
    for (size_t j = p; j < p + q; j += 2) {
        const size_t k = least(j + 1, p + q - 1);
        add_pair((product_row){terms[ETA_SCALE], z[j], totals.data + (j + 1) * totals.pitch},
                 (product_row){terms[ETA_SCALE], z[k], totals.data + (k + 1) * totals.pitch}, z,
                 p, n, totals.ahead);
    }
}

#endif
