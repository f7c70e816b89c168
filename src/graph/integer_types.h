/* The ranges of integer types, and ONNX's types of 2 and 4 bits. An initializer of such a type is
 * held in bytes, and has that type as its `stored_dtype`. */
#ifndef GRAPH_INTEGER_TYPES_H
#define GRAPH_INTEGER_TYPES_H

#include <thinnet/tensor.h>

#define FILE_UINT4 ((tn_dtype)21)
#define FILE_INT4 ((tn_dtype)22)
#define FILE_UINT2 ((tn_dtype)25)
#define FILE_INT2 ((tn_dtype)26)

/* 0 for other types. */
static inline int sub_byte_bits(int64_t dtype) {
    return dtype == FILE_UINT4 || dtype == FILE_INT4   ? 4
           : dtype == FILE_UINT2 || dtype == FILE_INT2 ? 2
                                                       : 0;
}

static inline bool is_sub_byte_type(int64_t dtype) {
    return sub_byte_bits(dtype) != 0;
}

/* The type that its elements are held in. */
static inline tn_dtype held_dtype(tn_dtype dtype) {
    return !is_sub_byte_type(dtype)                   ? dtype
           : dtype == FILE_INT4 || dtype == FILE_INT2 ? TN_INT8
                                                      : TN_UINT8;
}

/* The numbers that an integer type of up to 32 bits holds; all zeros for other types. */
typedef struct integer_type {
    int bits;
    int64_t least, most;
} integer_type;

static inline integer_type integer_type_of(tn_dtype dtype) {
    tn_dtype held = held_dtype(dtype);
    bool is_signed = held == TN_INT8 || held == TN_INT16 || held == TN_INT32;
    if (!is_signed && held != TN_UINT8 && held != TN_UINT16 && held != TN_UINT32)
        return (integer_type){0};
    int bits = is_sub_byte_type(dtype) ? sub_byte_bits(dtype) : 8 * (int)tn_dtype_size(dtype);
    int64_t most = ((int64_t)1 << (bits - is_signed)) - 1;
    return (integer_type){bits, is_signed ? -most - 1 : 0, most};
}

/* These are for a type of 2 or 4 bits. The first element has a byte's lowest bits. */

static inline size_t sub_bytes_size(tn_dtype dtype, size_t count) {
    return (count * (size_t)sub_byte_bits(dtype) + 7) / 8;
}

/* `packed` starts zeroed. */
static inline void sub_bytes_pack(uint8_t *packed, const uint8_t *bytes, size_t count,
                                  tn_dtype dtype) {
    size_t bits = (size_t)sub_byte_bits(dtype);
    for (size_t i = 0; i < count; i++)
        packed[i * bits / 8] |= (uint8_t)((bytes[i] & ((1 << bits) - 1)) << i * bits % 8);
}

static inline void sub_bytes_unpack(uint8_t *bytes, const uint8_t *packed, size_t count,
                                    tn_dtype dtype) {
    integer_type type = integer_type_of(dtype);
    size_t bits = (size_t)type.bits;
    for (size_t i = 0; i < count; i++) {
        int number = packed[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
        bytes[i] = (uint8_t)(number > type.most ? number - (1 << bits) : number);
    }
}

#endif
