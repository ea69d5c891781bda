/* Truncated rows whose window lies far out in a tail. There the logs of the interval's and the
 * window's probabilities are so large that their difference is only rounding, which a posterior
 * could take for a peak. The ratio itself has a simple form. */
#ifndef CENSLIK_FAR_WINDOW_H
#define CENSLIK_FAR_WINDOW_H

#include <math.h>

#include "layout.h"

/* A window is far if its log probability is below this: for the normal, 1,000 sd from the mean. */
#define FAR_LOGLIK -5e5

/* Whether subtracting such a log has cost the difference six digits or more. */
static inline bool has_cancelled(double window_loglik, double difference)
{
    return window_loglik < FAR_LOGLIK && !(window_loglik >= FAR_LOGLIK * fabs(difference));
}

/* At finite parameters, replaces the row's six results where the limiting form holds. */
void censlik_set_far_window(const censlik_prepared *prepared, size_t row, double eta,
                            double log_scale, double window_loglik, double *const out[]);

#endif
