/* File names. */
#ifndef BASE_PATH_H
#define BASE_PATH_H

#include "base/region.h"

/* What follows the last slash. */
const char *path_name(const char *path);
/* The path of `name` in the folder that holds `path`; NULL if memory runs out. */
const char *path_beside(region *memory, const char *path, const char *name);
/* Follows symbolic links at the end of `path`. What they lead to need not exist. */
tn_status path_follow_links(const char **target, region *memory, const char *path);
/* Whether `path` still names the open file, which has then been neither replaced nor removed. */
bool path_leads_to(const char *path, int descriptor);
/* Makes the folder, and those above it, unless they are there. */
tn_status path_make_folders(const char *path);

#endif
