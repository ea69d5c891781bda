/* Moving a block's marked rows together, so that a pass over them fills every lane, and back. */
#ifndef CENSLIK_PACKING_H
#define CENSLIK_PACKING_H

#include "kernel.h"

/* A pass may read this far past the packed rows, and finds repeats of the last one. */
#define PADDING (4 * LANES)
#define PACKED (BLOCK + PADDING)

#define EACH_COLUMN(j, set) UNROLLED for (int j = 0; j < 16; j++) if ((set) >> j & 1)

/* Of the columns whose bits are in `set`, pack the marked rows among n. Returns their count,
 * in whole vectors. `to` may be `from`. */
INLINE size_t pack_rows(const uint8_t *marks, size_t n, unsigned set, double *const from[],
                        double *const to[])
{
    size_t count = 0;
    EACH_VECTOR(i, n) {
        const unsigned bits = marks[i / LANES];
        EACH_COLUMN(j, set)
            v_store(to[j] + count, v_pack(bits, v_load(from[j] + i)));
        count += count_lanes(bits);
    }
    if (count)
        EACH_COLUMN(j, set) {
            const vec last = v_set(to[j][count - 1]);
            UNROLLED EACH_VECTOR(i, PADDING)
                v_store(to[j] + count + i, last);
        }
    return whole_vectors(count);
}

INLINE void unpack_rows(const uint8_t *marks, size_t n, unsigned set, double *const from[],
                        double *const to[])
{
    size_t count = 0;
    EACH_VECTOR(i, n) {
        const unsigned bits = marks[i / LANES];
        EACH_COLUMN(j, set)
            v_store(to[j] + i, v_unpack(bits, v_load(from[j] + count), v_load(to[j] + i)));
        count += count_lanes(bits);
    }
}

/* The position of the first marked row. There must be one. */
INLINE size_t first_marked(const uint8_t *marks)
{
    size_t vector = 0;
    while (!marks[vector])
        vector++;
    return vector * LANES + (size_t)__builtin_ctz(marks[vector]);
}

/* Give each column in the set its own part of the storage. */
INLINE void place_columns(double storage[][PACKED], unsigned set, double *columns[])
{
    EACH_COLUMN(j, set)
        columns[j] = *storage++;
}

/* The outputs that an evaluation has, as a set of columns. */
INLINE unsigned output_set(int order, bool scaled)
{
    unsigned set = 0;
    UNROLLED for (int j = 0; j < OUTPUTS; j++)
        set |= (unsigned)is_wanted(j, order, scaled) << j;
    return set;
}

#endif
