#include "ops/math/broadcast.h"

#include "ops/movement.h"

tn_dtype common_dtype(builder *b, const value *left, const value *right) {
    REQUIRE(b, left->dtype == right->dtype, "has operands of two types, %s and %s",
            tn_dtype_name(left->dtype), tn_dtype_name(right->dtype));
    return left->dtype;
}

void infer_broadcast(builder *b, instruction *self, tn_dtype dtype) {
    tn_shape shape = self->inputs[0]->shape;
    for (int i = 1; i < self->input_count; i++) {
        const tn_shape *next = &self->inputs[i]->shape;
        REQUIRE(b, next->rank == shape.rank && shape_broadcast(&shape, next, &shape),
                "cannot broadcast the shapes %s and %s together", shape_text(&shape).text,
                shape_text(next).text);
    }
    build_output(b, self, dtype, &shape);
}

void infer_arithmetic(builder *b, instruction *self) {
    infer_broadcast(b, self, common_dtype(b, self->inputs[0], self->inputs[1]));
}

value *build_broadcast(builder *b, const primitive *what, const void *params, value *first,
                       value *second, value *third) {
    value *inputs[] = {first, second, third};
    int count = third ? 3 : 2, rank = 0;
    for (int i = 0; i < count; i++)
        rank = MAX(rank, inputs[i]->shape.rank);
    for (int i = 0; i < count; i++)
        inputs[i] = build_raise_rank(b, inputs[i], rank);
    return build_instruction(b, what, params, inputs, count)->outputs[0];
}
