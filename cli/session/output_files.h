/* Checks the paths that a command will write before work starts, and saves the model. */
#ifndef CLI_SESSION_OUTPUT_FILES_H
#define CLI_SESSION_OUTPUT_FILES_H

#include "session/session.h"

/* Fails unless each flag that NAMES_OUTPUT can be written, and is no other file of the command. */
outcome output_check(const command_line *c);
/* The same for a loaded model's external data. */
outcome output_check_model(const command_line *c, const tn_model *model);

tn_save_options output_save_options(const command_line *c);
/* Saves the session's model and replaces it with what the file gives back. */
outcome output_save_model(session *s);

#endif
