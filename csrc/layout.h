/* Which columns a prepared row has, and which outputs an evaluation has. */
#ifndef CENSLIK_LAYOUT_H
#define CENSLIK_LAYOUT_H

#include <stdbool.h>

#include "include/censlik.h"

/* The bounds, N, and two constants of the family's choosing. */
#define MOST_COLUMNS 5

static inline bool is_binomial(int family) { return family <= CENSLIK_BINOMIAL_CLOGLOG; }
static inline bool is_count(int family) { return family <= CENSLIK_NEGATIVE_BINOMIAL; }
static inline bool has_scale(int family) { return family >= CENSLIK_NEGATIVE_BINOMIAL; }

/* The columns of one interval; a truncated row has two intervals. */
static inline size_t interval_columns(const censlik_prepared *prepared)
{
    if (prepared->sized)
        return MOST_COLUMNS;
    return is_count(prepared->family) ? 4 : prepared->family == CENSLIK_LOGNORMAL ? 3 : 2;
}

static inline size_t all_columns(const censlik_prepared *prepared)
{
    return interval_columns(prepared) * (prepared->truncated ? 2 : 1);
}

/* Whether a member of censlik_outputs exists. The last three are derivatives in log_scale. */
static inline bool is_wanted(int output, int order, bool scaled)
{
    static const int ORDERS[] = {0, 1, 2, 1, 2, 2};
    return ORDERS[output] <= order && (scaled || output < 3);
}

#endif
