/* Under mpirun every rank runs the whole command, and rank 0 alone speaks and writes. */
#ifndef CLI_RANKS_H
#define CLI_RANKS_H

#include "job.h"

/* Once the job has its context. Refuses a command that cannot be shared. */
outcome ranks_begin(const job *work);
/* Waits for the other ranks. Gives FAILED, and says why, if one of them failed. */
outcome ranks_end(outcome own);

int ranks_count(void);
bool ranks_leads(void);

#endif
