/* Under mpirun every rank runs the whole command, and rank 0 alone speaks and writes. */
#ifndef CLI_SESSION_RANKS_H
#define CLI_SESSION_RANKS_H

#include "session/session.h"

/* Once the session has its context. Refuses a command that cannot be shared. */
outcome ranks_begin(const session *s);
/* Waits for the other ranks. Gives FAILED, and says why, if one of them failed. */
outcome ranks_end(outcome own);

int ranks_count(void);
bool ranks_leads(void);

#endif
