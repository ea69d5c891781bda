/* Passes over a design alone: its columns' ranges, and a checksum. */
#include <math.h>

#include "blocks.h"

INLINE void merge(double *summary, size_t columns, double low, double high, double total)
{
    summary[0] = low < summary[0] ? low : summary[0];
    summary[columns] = high > summary[columns] ? high : summary[columns];
    summary[2 * columns] += total;
}

/* A design in C order is read as one long vector: with a period of LANES rows, each
 * lane of each running summary stays with one column. */
#define MOST_INTERLEAVED 32

static size_t summarise_interleaved(const double *from, size_t columns, size_t n, double *summary)
{
    vec low[MOST_INTERLEAVED], high[MOST_INTERLEAVED], total[MOST_INTERLEAVED];
    for (size_t k = 0; k < columns; k++)
        low[k] = v_set((double)INFINITY), high[k] = -low[k], total[k] = v_set(0.0);
    size_t done = 0;
    for (; done + LANES <= n; done += LANES)
        for (size_t k = 0; k < columns; k++, from += LANES) {
            const vec x = v_load(from);
            low[k] = v_min(x, low[k]), high[k] = v_max(x, high[k]), total[k] += x;
        }
    for (size_t at = 0, j = 0; at < columns * LANES; at++, j = j + 1 < columns ? j + 1 : 0)
        merge(summary + j, columns, low[at / LANES][at % LANES], high[at / LANES][at % LANES],
              total[at / LANES][at % LANES]);
    return done;
}

void ISA_NAME(censlik_summarise)(fit_design design, fit_span span, double *summary)
{
    const size_t columns = design.columns;
    const double *first = design.data + span.design_row * design.row_stride;
    for (size_t j = 0; j < columns; j++) {
        summary[j] = (double)INFINITY;
        summary[columns + j] = -(double)INFINITY;
        summary[2 * columns + j] = 0;
    }
    size_t done = 0;
    if (design.column_stride == 1 && design.row_stride == (ptrdiff_t)columns &&
        columns <= MOST_INTERLEAVED)
        done = summarise_interleaved(first, columns, (size_t)span.count, summary);
    const size_t block = design.row_stride == 1 ? (size_t)span.count : FIT_BLOCK;
    for (; done < (size_t)span.count; done += block) {
        const size_t n = least(block, (size_t)span.count - done);
        const double *from = first + (ptrdiff_t)done * design.row_stride;
        for (size_t j = 0; j < columns; j++, from += design.column_stride) {
            vec low = v_set(from[0]), high = low, total = {0};
            for (size_t i = 0; i < n; i += LANES) {
                vec x = load_rows(from, design.row_stride, i, n);
                total += x;
                if (i + LANES > n)
                    x = v_select(v_lt(v_lanes(), (double)(n - i)), x, from[0]);
                low = v_min(x, low), high = v_max(x, high);
            }
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                merge(summary + j, columns, low[lane], high[lane], total[lane]);
        }
    }
}

#define KEY_STEP UINT64_C(0x9e3779b97f4a7c15)

/* The halves of a keyed entry are multiplied, so that what it adds depends on where it is. The key
 * is scrambled, or entries that move by opposite amounts would cancel. */
INLINE uint64_t checksum_run(const double *from, ptrdiff_t stride, size_t n, uint64_t place,
                             uint64_t place_step)
{
    uint64_t total = 0, key = place * KEY_STEP;
    for (size_t i = 0; i < n; i++, key += place_step * KEY_STEP) {
        uint64_t bits;
        memcpy(&bits, from + (ptrdiff_t)i * stride, sizeof bits);
        const uint64_t keyed = bits ^ key ^ (key >> 29);
        total += (uint64_t)(uint32_t)keyed * (uint32_t)(keyed >> 32) + bits;
    }
    return total;
}

uint64_t ISA_NAME(censlik_checksum)(fit_design design, size_t first, size_t n)
{
    const size_t columns = design.columns;
    const double *from = design.data + (ptrdiff_t)first * design.row_stride;
    if (design.column_stride == 1 && design.row_stride == (ptrdiff_t)columns)
        return checksum_run(from, 1, n * columns, first * columns, 1);
    const size_t block = design.row_stride == 1 ? n : FIT_BLOCK;
    uint64_t total = 0;
    for (size_t done = 0; done < n; done += block)
        for (size_t j = 0; j < columns; j++) {
            const double *run =
                from + (ptrdiff_t)done * design.row_stride + (ptrdiff_t)j * design.column_stride;
            const size_t count = least(block, n - done), place = (first + done) * columns + j;
            total += design.row_stride == 1
                         ? checksum_run(run, 1, count, place, columns)
                         : checksum_run(run, design.row_stride, count, place, columns);
        }
    return total;
}
