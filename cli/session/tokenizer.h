/* Tokenizes text through the command in THINNET_TOKENIZE, which the Python package sets when it
 * starts this program. See docs/text.md for what the two say to each other. */
#ifndef SESSION_TOKENIZER_H
#define SESSION_TOKENIZER_H

#include <thinnet/data.h>

/* Leaves the options as they are if there is no such command. */
void tokenizer_attach(tn_dataset_options *options);
void tokenizer_release(void);

#endif
