#include "hyperparameter.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../layout.h"
#include "fail.h"

/* The leading members of INLA's inla_cgeneric_vec_tp. Its matrices begin with a name too. */
typedef struct {
    const char *name;
    int length;
    const int *ints;
    const double *doubles;
} argument;

/* R sorts the arguments by type: 1L is among the ints, and 1 among the doubles. */
enum { INTS, DOUBLES, STRINGS, MATRICES, SPARSE_MATRICES, TYPES };

/* The leading members of inla_cgeneric_data_tp. */
typedef struct {
    int threads[3];
    int int_count;
    argument *const *ints;
    struct {
        int count;
        argument *const *list;
    } others[TYPES - 1];
} arguments;

typedef struct {
    double mean, sd, initial;
} prior;

static bool is_named(const argument *given, const char *name)
{
    return strcmp(given->name, name) == 0;
}

static double finite_number(const argument *given, int type)
{
    double value = NAN;
    if (type == DOUBLES && given->length == 1)
        value = given->doubles[0];
    if (type == INTS && given->length == 1 && given->ints[0] != INT_MIN) /* R's NA */
        value = given->ints[0];
    if (!isfinite(value))
        fail("%s must be one finite number", given->name);
    return value;
}

static void apply(const argument *given, int type, int family, prior *to)
{
    if (is_named(given, "model") || is_named(given, "shlib") || is_named(given, "debug"))
        return;
    double *const setting = is_named(given, "prior_mean") ? &to->mean
                            : is_named(given, "prior_sd") ? &to->sd
                            : is_named(given, "initial")  ? &to->initial
                                                          : NULL;
    if (!has_scale(family))
        fail("this model has no hyperparameter, so it takes no argument %s", given->name);
    if (!setting)
        fail("there is no argument %s. Use prior_mean, prior_sd or initial", given->name);
    *setting = finite_number(given, type);
}

static prior prior_of(int family, const arguments *given)
{
    /* Sigma has the data's units, so its prior is wide. The likelihood is flat as alpha falls to 0,
     * so a wide prior there would spread INLA's integration over that plateau. */
    prior found = {.mean = 0, .sd = is_count(family) ? 3 : 10, .initial = NAN};
    for (int i = 0; given && i < given->int_count; i++)
        apply(given->ints[i], INTS, family, &found);
    for (int type = DOUBLES; given && type < TYPES; type++)
        for (int i = 0; i < given->others[type - 1].count; i++)
            apply(given->others[type - 1].list[i], type, family, &found);
    if (found.sd <= 0)
        fail("prior_sd is %g, but must be positive", found.sd);
    if (isnan(found.initial))
        found.initial = found.mean;
    return found;
}

static double *allocated_pair(double first, double second)
{
    double *const pair = malloc(2 * sizeof *pair);
    if (!pair)
        fail("out of memory");
    pair[0] = first, pair[1] = second;
    return pair;
}

double *censlik_inla_initial(int family, const void *data)
{
    return allocated_pair(has_scale(family), prior_of(family, data).initial);
}

double *censlik_inla_log_prior(int family, const void *data, const double *theta)
{
    const double log_root_two_pi = 0.91893853320467274178;
    const prior normal = prior_of(family, data);
    if (!has_scale(family))
        return allocated_pair(0, 0);
    const double z = (theta[0] - normal.mean) / normal.sd;
    return allocated_pair(-0.5 * z * z - log(normal.sd) - log_root_two_pi, 0);
}
