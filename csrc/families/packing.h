/* Marking some of a block's rows, moving them together so that a pass over them fills every lane,
 * and moving its results back. */
#ifndef CENSLIK_PACKING_H
#define CENSLIK_PACKING_H

#include "kernel.h"

/* Room for the positions of a block's rows, and for the padding that the functions below add. */
#define ROW_LIST(name) uint16_t name[BLOCK + 2 * LANES]

/* A dense loop only marks rows, a byte for each vector. Listing them there would give it a store
 * whose address waits on the data, and later loads would wait for that. */
#define ROW_MARKS(name) uint8_t name[BLOCK / LANES]

INLINE void mark_lanes(uint8_t *marks, size_t i, mask m) { marks[i / LANES] = (uint8_t)v_bits(m); }

/* The marks of up to eight vectors, from row `first` to row n. */
INLINE uint64_t eight_marks(const uint8_t *marks, size_t first, size_t n)
{
    uint64_t eight;
    memcpy(&eight, marks + first / LANES, sizeof eight);
    return n - first < 8 * LANES ? eight & (((uint64_t)1 << (n - first) / LANES * 8) - 1) : eight;
}

/* List the marked rows among n, and return their count. */
INLINE size_t list_marked(const uint8_t *marks, size_t n, uint16_t *list)
{
    /* The set bits of each nibble as 16-bit positions, lowest first, and how many there are. */
    static const uint64_t POSITIONS[] = {
        0, 0,       1,       0x10000,     2,       0x20000,     0x20001,     0x200010000,
        3, 0x30000, 0x30001, 0x300010000, 0x30002, 0x300020000, 0x300020001, 0x3000200010000};
    const uint64_t counts = 0x4332322132212110u;
    size_t count = 0;
    for (size_t first = 0; first < n; first += 8 * LANES) {
        const uint64_t eight = eight_marks(marks, first, n);
        if (eight)
            UNROLLED for (int row = 0; row < 8 * LANES; row += LANES < 4 ? LANES : 4) {
                const unsigned nibble = eight >> (row / LANES * 8 + row % LANES) & 15;
                const uint64_t positions = POSITIONS[nibble] + (first + row) * 0x0001000100010001u;
                memcpy(list + count, &positions, sizeof positions);
                count += counts >> 4 * nibble & 15;
            }
    }
    return count;
}

/* Fill the last vector with repeats of the last row, which then only redo its work. */
INLINE void pad_list(uint16_t *list, size_t count)
{
    const uint16_t last = count ? list[count - 1] : 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        list[count + lane] = last;
}

/* A pass may read this far past the packed rows, and finds repeats of the last one. */
#define PADDING (4 * LANES)
#define PACKED (BLOCK + PADDING)

#define EACH_COLUMN(j, set) UNROLLED for (int j = 0; j < 16; j++) if ((set) >> j & 1)

/* The marked rows among n. Listed rows are moved one by one, and others a vector at a time. */
typedef struct {
    const uint8_t *marks;
    size_t n, count;
    bool listed;
    ROW_LIST(list);
} selection;

INLINE void select_unlisted(selection *rows, const uint8_t *marks, size_t n)
{
    size_t count = 0;
    for (size_t first = 0; first < n; first += 8 * LANES)
        count += (size_t)__builtin_popcountll(eight_marks(marks, first, n));
    rows->marks = marks, rows->n = n, rows->count = count, rows->listed = false;
}

/* The same, with a list where that pays: for moving several columns of few rows. */
INLINE void select_rows(selection *rows, const uint8_t *marks, size_t n)
{
    select_unlisted(rows, marks, n);
    rows->listed = rows->count < n / LANES;
    if (rows->listed)
        list_marked(marks, n, rows->list);
}

/* Pack the rows of the columns whose bits are in `set`; `to` may be `from`. Returns their count,
 * rounded up to whole vectors. */
INLINE size_t pack_rows(const selection *rows, unsigned set, double *const from[],
                        double *const to[])
{
    const size_t count = rows->count, n = rows->n;
    const uint8_t *const marks = rows->marks;
    if (rows->listed) {
        for (size_t place = 0; place < count; place++)
            EACH_COLUMN(j, set)
                to[j][place] = from[j][rows->list[place]];
    } else {
        for (size_t i = 0, place = 0; i < n; i += LANES) {
            const unsigned bits = marks[i / LANES];
            EACH_COLUMN(j, set)
                v_store(to[j] + place, v_pack(bits, v_load(from[j] + i)));
            place += count_lanes(bits);
        }
    }
    if (count)
        EACH_COLUMN(j, set) {
            const vec last = v_set(to[j][count - 1]);
            UNROLLED EACH_VECTOR(i, PADDING)
                v_store(to[j] + count + i, last);
        }
    return whole_vectors(count);
}

INLINE void unpack_rows(const selection *rows, unsigned set, double *const from[],
                        double *const to[])
{
    const size_t count = rows->count, n = rows->n;
    const uint8_t *const marks = rows->marks;
    if (rows->listed) {
        for (size_t place = 0; place < count; place++)
            EACH_COLUMN(j, set)
                to[j][rows->list[place]] = from[j][place];
    } else {
        for (size_t i = 0, place = 0; i < n; i += LANES) {
            const unsigned bits = marks[i / LANES];
            EACH_COLUMN(j, set)
                v_store(to[j] + i, v_unpack(bits, from[j] + place, v_load(to[j] + i)));
            place += count_lanes(bits);
        }
    }
}

/* Memory would sit idle during a pass over packed rows, so its loops each fetch one of the columns
 * that the next dense pass is going to prefetch. This is enough where half the rows are marked. */
INLINE void prefetch_packed(const upcoming *later, int column, size_t i)
{
    UNROLLED for (size_t row = 0; row < 2 * LANES; row += 8)
        prefetch_at(later->columns[column] + (BLOCK + 2 * i + row) * sizeof(double));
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
