/* The start and the normal prior of log_scale, the hyperparameter of the two-parameter families. */
#ifndef CENSLIK_INLA_HYPERPARAMETER_H
#define CENSLIK_INLA_HYPERPARAMETER_H

/* `data` holds the extra arguments of inla.cloglike.define, or is NULL. Both results come from
 * malloc, because INLA frees them. A bad argument ends the process. */
double *censlik_inla_initial(int family, const void *data); /* a count, then that many values */
double *censlik_inla_log_prior(int family, const void *data, const double *theta);

#endif
