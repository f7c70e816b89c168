/* Floor, Ceil, Round and Sign. They are flat between their steps, so nothing trains through them.
 */
#include <math.h>

#include "ops/math/broadcast.h"
#include "ops/operator.h"

typedef enum staircase {
    STAIRS_FLOOR,
    STAIRS_CEIL,
    STAIRS_ROUND,
    STAIRS_SIGN
} staircase;

static double apply(const void *params, double x) {
    switch (*(const staircase *)params) {
    case STAIRS_FLOOR: return floor(x);
    case STAIRS_CEIL: return ceil(x);
    case STAIRS_ROUND: return nearbyint(x);
    case STAIRS_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    }
    return NAN;
}

static tn_status staircase_reference(const kernel_call *call) {
    return map_reals(call, apply);
}

/* (x) -> y */
static const primitive prim_staircase = {.name = "staircase",
                                         .params_size = sizeof(staircase),
                                         .infer = infer_float_map,
                                         .reference = staircase_reference,
                                         .flags = PRIMITIVE_ELEMENTWISE,
                                         .overwrites = 1};

static void lower_rounding(builder *b, lowering *op) {
    op->out[0] = EMIT(b, &prim_staircase, &(staircase){lower_variant(op)}, op->in[0]);
}

static void lower_sign(builder *b, lowering *op) {
    value *sign = EMIT(b, &prim_staircase, &(staircase){STAIRS_SIGN}, build_real(b, op->in[0]));
    op->out[0] = build_cast(b, sign, op->in[0]->dtype);
}

const op_def op_floor = {"Floor", 1, 1, lower_rounding, STAIRS_FLOOR};
const op_def op_ceil = {"Ceil", 1, 1, lower_rounding, STAIRS_CEIL};
const op_def op_round = {"Round", 1, 1, lower_rounding, STAIRS_ROUND};
const op_def op_sign = {"Sign", 1, 1, lower_sign};
