/* Integrating a site: rows that share a standard normal vector u of k effects.
 *
 * A row's eta is  offset + x . beta + shift + spread z' Lambda u,  and its log_scale is w . gamma.
 * A point theta holds beta, gamma and the free entries of the lower triangular Lambda, which is
 * the identity if it has none. */
#ifndef CENSLIK_SITES_H
#define CENSLIK_SITES_H

#include <stdbool.h>

#include "../dispatch.h"

#define MOST_SITE_EFFECTS 3

/* Rules for a standard normal, from coarse to fine. Rule r has the nodes from first[r] to
 * first[r + 1], a multiple of 8. `table` has k rows of coordinates, then one of log weights. */
typedef struct {
    size_t count;
    const int64_t *first;
    const double *table;
} site_rules;

typedef struct {
    const censlik_prepared *prepared; /* the rows, site by site */
    const int64_t *first;             /* each site's first row, and the end of the last */
    size_t p, q, k, loadings;
    const int64_t *entries;         /* the row and column of each loading in Lambda */
    const double *design;           /* the columns of x, w and z, prepared->pitch apart */
    const double *offset, *weights; /* by row, or NULL */
    const double *shift, *spread;   /* by site, or NULL */
    bool one_scale;                 /* w is 1 */
    site_rules rules;
    /* By site. The mode of u and the rule that sufficed are the next call's starts. */
    double *mode;
    int64_t *rule;
    double *moments; /* the log integral; given the rows, E u, Cov u and d E u / d theta */
} site_model;

enum { TOTAL = 0, UNRESOLVED = 2, GRADIENT = 3 }; /* places in a row of `Sums` */

/* Sum the log integrals of sites [from, to) into `sums`, with 0, 1 or 2 `derivatives` in theta. A
 * site takes finer rules until its error is within `tolerance`; the errors of those that never are
 * add up apart. Returns false if memory ran out. */
DECLARE_FOR_EACH_ISA(bool, censlik_integrate_sites,
                     (const site_model *model, size_t from, size_t to, const double *theta,
                      double tolerance, int derivatives, double *sums));

#endif
