/* AIMET's runtime configuration, which says what a target quantizes. */
#ifndef COMPRESS_QUANTIZE_CONFIG_H
#define COMPRESS_QUANTIZE_CONFIG_H

#include "compress/quantize/json_cursor.h"

/* Reads the file and checks every key, type and value. The caller releases `*config`, even after a
 * failure. */
tn_status config_load(json_t **config, const char *path);

/* A switch of a section, which may be NULL; `fallback` if it has none. */
bool config_flag(const json_t *section, const char *key, bool fallback);
/* Whether supergroup_pass_list names this pass. */
bool config_has_pass(const json_t *config, const char *name);

#endif
