/* Checks a path before work starts whose result goes there. */
#ifndef THINNET_FILES_H
#define THINNET_FILES_H

#include <thinnet/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Fails if a file could not be written at `path` now. It changes nothing. */
TN_API tn_status tn_check_writable(const char *path);

#ifdef __cplusplus
}
#endif
#endif
