/* censlik's kernels from another Python extension, with nothing to link.
 *
 *     const censlik_api *censlik = censlik_import();    once, holding the GIL
 *     censlik->evaluate_rows(...);                      from any thread, with or without it
 */
#ifndef CENSLIK_PYTHON_H
#define CENSLIK_PYTHON_H

#include <Python.h>

#include "censlik.h"

#define CENSLIK_CAPSULE_NAME "censlik._kernels._C_API"

/* The installed censlik's table, or NULL with a Python exception set. */
static inline const censlik_api *censlik_import(void)
{
    const censlik_api *api = (const censlik_api *)PyCapsule_Import(CENSLIK_CAPSULE_NAME, 0);
    if (api && (api->abi_version != CENSLIK_ABI_VERSION || api->size < sizeof *api)) {
        PyErr_Format(
            PyExc_ImportError,
            "This module was built for version %d of censlik's C API (%d bytes), but "
            "version %d (%d bytes) is installed. Rebuild it against the installed censlik.",
            CENSLIK_ABI_VERSION, (int)sizeof *api, (int)api->abi_version, (int)api->size);
        return NULL;
    }
    return api;
}

#endif
