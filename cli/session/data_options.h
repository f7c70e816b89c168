/* Opens the data set that the data flags name. */
#ifndef CLI_SESSION_DATA_OPTIONS_H
#define CLI_SESSION_DATA_OPTIONS_H

#include "session/session.h"

bool data_is_given(const command_line *c);
tn_dataset_options data_options(const session *s);
/* Fills `s->dataset`, if data is given. */
outcome data_open(session *s);

#endif
