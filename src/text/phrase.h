/* Short strings by value, so that they can stand in an argument list. */
#ifndef TEXT_PHRASE_H
#define TEXT_PHRASE_H

#include <thinnet/tensor.h>

typedef struct phrase {
    char text[192];
} phrase;

__attribute__((format(printf, 1, 2))) phrase phrase_format(const char *format, ...);
phrase as_count_of(uint64_t count, const char *noun); /* 1 step, 1,200 steps */
phrase as_count(uint64_t count);                      /* 1,234,567 */
phrase as_bytes(uint64_t bytes);                      /* 1.23 MB */
phrase as_percent(double share);                      /* 12.34% */
phrase as_factor(double factor);                      /* 2.5 times */
phrase as_duration(double seconds);                   /* 1:02:03 */
phrase as_shape(const tn_shape *shape);               /* ?x3x32x32 */

#endif
