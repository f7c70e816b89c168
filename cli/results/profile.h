/* Prints the kernels' times for `bench --profile`, as a table or as JSON. */
#ifndef CLI_RESULTS_PROFILE_H
#define CLI_RESULTS_PROFILE_H

#include "terminal/print.h"
#include <thinnet/profile.h>

void profile_put(json_t *result, const tn_profile *profile, size_t steps);
void profile_print(const tn_profile *profile, size_t steps);

#endif
