/* Ending a fit. INLA has no channel for errors: it replaces a NaN with a pseudo-observation and
 * reports success. It runs as a process of its own, whose failure R turns into an error. */
#ifndef CENSLIK_INLA_FAIL_H
#define CENSLIK_INLA_FAIL_H

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static inline _Noreturn void fail(const char *format, ...)
{
    static atomic_flag failing = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&failing))
        continue; /* the first thread gives its reason whole, and ends the others */
    va_list values;
    va_start(values, format);
    fputs("censlik: ", stderr);
    vfprintf(stderr, format, values);
    fputs(".\n", stderr);
    fflush(stderr);
    va_end(values);
    _Exit(EXIT_FAILURE);
}

#endif
