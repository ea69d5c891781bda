/* The walk over a batch's cells, for bindings that share out the work themselves. */
#ifndef CENSLIK_BATCH_H
#define CENSLIK_BATCH_H

#include "include/censlik.h"

/* Fill cells [start, stop) of the draws * n, from `rows` or, if that is NULL, from `prepared`. */
censlik_status censlik_evaluate_cells(const censlik_rows *rows, const censlik_prepared *prepared,
                                      const censlik_batch *batch, size_t start, size_t stop,
                                      size_t *bad_row);

/* The CPUs that the process may use, within any quota, OMP_NUM_THREADS and PYTHON_CPU_COUNT. */
size_t censlik_default_threads(void);

#endif
