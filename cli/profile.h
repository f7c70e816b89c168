/* The result of `bench --profile`, over so many steps. */
#ifndef CLI_PROFILE_H
#define CLI_PROFILE_H

#include "print.h"
#include <thinnet/profile.h>

void profile_put(json_t *result, const tn_profile *profile, size_t steps);
void profile_print(const tn_profile *profile, size_t steps);

#endif
