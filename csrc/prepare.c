/* Checking rows, cutting them to the support and the window, and keeping their constants. */
#include "prepare.h"

#include "dispatch.h"

#define MOST_COUNT 1e15

/* One block of the caller's columns, each contiguous or NULL. */
typedef struct {
    const double *lower, *upper, *code, *size, *window_lower, *window_upper;
} block_columns;

static const double *block_of(censlik_column column, size_t first, size_t n, double *copy)
{
    if (!column.data)
        return NULL;
    return contiguous(column.data + (ptrdiff_t)first * column.stride, column.stride, n, copy);
}

/* A C-ordered (Z, N, censored) matrix splits faster in one pass. */
static void split_matrix(const double *matrix, size_t n, double *z, double *size, double *code)
{
    EACH_VECTOR(i, n) {
        vec columns[3];
        v_load_triples(matrix + 3 * i, columns);
        v_store(z + i, columns[0]), v_store(size + i, columns[1]), v_store(code + i, columns[2]);
    }
}

static bool is_matrix(const censlik_rows *rows)
{
    const uintptr_t z = (uintptr_t)rows->lower.data;
    return rows->lower.stride == 3 && rows->size.stride == 3 && rows->code.stride == 3 &&
           (uintptr_t)rows->size.data == z + 8 && (uintptr_t)rows->code.data == z + 16;
}

upcoming ISA_NAME(censlik_upcoming_rows)(const censlik_rows *rows, size_t first)
{
    const censlik_column columns[] = {rows->lower, rows->upper, rows->size, rows->code};
    upcoming later;
    UNROLLED for (size_t j = 0; j < 4; j++) {
        const censlik_column column = columns[j].data ? columns[j] : rows->lower;
        later.columns[j] = ahead_of(column.data + (ptrdiff_t)first * column.stride);
        if (is_matrix(rows)) /* each third of the block stands for a column */
            later.columns[j] = (uintptr_t)rows->lower.data +
                               (3 * (first + ROWS_AHEAD) + j % 3 * BLOCK) * sizeof(double);
    }
    return later;
}

static block_columns read_block(const censlik_rows *rows, size_t first, size_t n,
                                double copies[6][BLOCK])
{
    const bool split = n == BLOCK && is_matrix(rows);
    if (split)
        split_matrix(rows->lower.data + 3 * first, n, copies[0], copies[3], copies[2]);
    const double *const lower = split ? copies[0] : block_of(rows->lower, first, n, copies[0]);
    return (block_columns){lower,
                           rows->upper.data ? block_of(rows->upper, first, n, copies[1]) : lower,
                           split ? copies[2] : block_of(rows->code, first, n, copies[2]),
                           split ? copies[3] : block_of(rows->size, first, n, copies[3]),
                           block_of(rows->window_lower, first, n, copies[4]),
                           block_of(rows->window_upper, first, n, copies[5])};
}

INLINE vec load_or(const double *column, size_t i, double absent)
{
    return column ? v_load(column + i) : v_set(absent);
}

typedef struct {
    vec lower, upper;
    mask empty, too_large;
} range;

INLINE range cut_to_support(vec lower, vec upper, vec size, int family)
{
    if (!is_count(family)) {
        const double bottom = family == CENSLIK_LOGNORMAL ? 0 : -INFINITY;
        return (range){v_max(lower, bottom), upper, v_eq(lower, INFINITY) | v_le(upper, bottom),
                       (mask){0}};
    }
    const vec first = v_ceil(v_max(lower, 0.0));
    const vec last = v_floor(v_max(is_binomial(family) ? v_min(upper, size) : upper, 0.0));
    return (range){first, last, v_gt(first, last) | v_lt(upper, 0.0) | v_eq(lower, INFINITY),
                   v_gt(v_select(v_lt(last, INFINITY), last, first), MOST_COUNT)};
}

INLINE mask is_bad_size(vec size, int family)
{
    if (is_binomial(family))
        return ~(v_ge(size, 0.0) & v_le(size, MOST_COUNT) & v_eq(v_floor(size), size));
    return ~(v_gt(size, 0.0) & v_lt(size, INFINITY));
}

INLINE void store_range(const intervals *to, size_t i, vec lower, vec upper, vec size)
{
    v_store(to->lower + i, lower);
    v_store(to->upper + i, upper);
    if (to->size)
        v_store(to->size + i, size);
}

/* `family` is a constant here, standing for all the families with its support. */
INLINE censlik_status check_and_cut(block_columns rows, size_t first, size_t n, intervals own,
                                    const intervals *windows, size_t *bad_row, int family)
{
    EACH_VECTOR(i, n) {
        mask faults[CENSLIK_OUTSIDE_WINDOW + 1] = {0};
        vec lower = v_load(rows.lower + i);
        vec upper = v_load(rows.upper + i);
        faults[CENSLIK_REVERSED] = ~v_le(lower, upper); /* or NaN: told apart below */
        if (rows.code) {
            const vec code = v_load(rows.code + i);
            const mask left = v_eq(code, 1.0), right = v_eq(code, 2.0);
            faults[CENSLIK_BAD_CODE] = ~(left | right | v_eq(code, 0.0));
            lower = v_select(left, -INFINITY, lower);
            upper = v_select(right, INFINITY, upper);
        }
        const vec size = load_or(rows.size, i, 1);
        faults[CENSLIK_BAD_SIZE] =
            family == CENSLIK_LOGNORMAL ? ~v_eq(size, 1.0) : is_bad_size(size, family);
        range cut = cut_to_support(lower, upper, size, family);
        faults[CENSLIK_IMPOSSIBLE] = cut.empty;
        faults[CENSLIK_TOO_LARGE] = cut.too_large;
        if (windows) {
            const vec from = load_or(rows.window_lower, i, -INFINITY);
            const vec to = load_or(rows.window_upper, i, INFINITY);
            const range window = cut_to_support(from, to, size, family);
            const mask ordered = is_count(family) ? v_le(from, to) : v_lt(from, to);
            faults[CENSLIK_BAD_WINDOW] = ~ordered | window.empty | window.too_large;
            cut.lower = v_max(cut.lower, window.lower);
            cut.upper = v_min(cut.upper, window.upper);
            faults[CENSLIK_OUTSIDE_WINDOW] = v_gt(cut.lower, cut.upper);
            if (!is_count(family))
                faults[CENSLIK_OUTSIDE_WINDOW] |= v_eq(cut.lower, cut.upper) & v_lt(lower, upper);
            store_range(windows, i, window.lower, window.upper, size);
        }
        store_range(&own, i, cut.lower, cut.upper, size);

        mask faulty = {0};
        UNROLLED for (int status = 0; status < LENGTH(faults); status++)
            faulty |= faults[status];
        if (RARELY(v_any(faulty))) {
            const int lane = __builtin_ctz(v_bits(faulty));
            const vec low = v_load(rows.lower + i), high = v_load(rows.upper + i);
            faults[CENSLIK_NAN_BOUND] = ~(v_eq(low, low) & v_eq(high, high));
            *bad_row = first + i + lane;
            UNROLLED for (int status = 0; status < LENGTH(faults); status++)
                if (v_bits(faults[status]) >> lane & 1)
                    return status;
        }
    }
    return CENSLIK_OK;
}

static bool all_ones(const double *values, size_t n)
{
    if (values[0] != 1)
        return false;
    mask ones = ~(mask){0};
    EACH_VECTOR(i, n)
        ones &= v_eq(v_load(values + i), 1.0);
    return v_all(ones);
}

censlik_status ISA_NAME(censlik_prepare_block)(const censlik_rows *rows, size_t first, size_t n,
                                               censlik_prepared *to, bool passing, size_t *bad_row)
{
    _Alignas(64) double copies[6][BLOCK];
    block_columns columns = read_block(rows, first, n, copies);
    if (passing && columns.size && !is_binomial(to->family) && all_ones(columns.size, n))
        columns.size = NULL, to->sized = false;
    const intervals own = intervals_in(to, 0, whole_vectors(n), 0);
    const intervals second = intervals_in(to, 0, whole_vectors(n), to->truncated != 0);
    const intervals *const windows = to->truncated ? &second : NULL;
#define CHECK_AS(family)                                                                           \
    (windows ? check_and_cut(columns, first, n, own, windows, bad_row, family)                     \
             : check_and_cut(columns, first, n, own, NULL, bad_row, family))
    const censlik_status status = is_binomial(to->family)        ? CHECK_AS(CENSLIK_BINOMIAL_LOGIT)
                                  : is_count(to->family)         ? CHECK_AS(CENSLIK_POISSON)
                                  : to->family == CENSLIK_NORMAL ? CHECK_AS(CENSLIK_NORMAL)
                                                                 : CHECK_AS(CENSLIK_LOGNORMAL);
    if (status == CENSLIK_OK) {
        kernel_of(to->family)->prepare(&own);
        if (windows)
            kernel_of(to->family)->prepare(windows);
    }
    return status;
}

censlik_status ISA_NAME(censlik_prepare)(const censlik_rows *rows, size_t first, size_t n,
                                         const censlik_prepared *prepared, size_t *bad_row)
{
    BLOCK_STORAGE(storage);
    for (size_t done = 0, count; done < n; done += count) {
        const size_t row = first + done;
        count = n - done < BLOCK ? n - done : BLOCK;
        censlik_prepared block = *prepared;
        block.data += row;
        const bool padded = count % LANES != 0; /* padding must not spill into the caller's rows */
        if (padded)
            block = on_storage(prepared, storage);
        const censlik_status status =
            ISA_NAME(censlik_prepare_block)(rows, row, count, &block, false, bad_row);
        if (status != CENSLIK_OK)
            return status;
        for (size_t j = 0; padded && j < all_columns(prepared); j++)
            memcpy(prepared->data + j * prepared->pitch + row, storage + j * block.pitch,
                   count * sizeof(double));
    }
    return CENSLIK_OK;
}
