#include "ir/builder.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "graph/dtype.h"

enum {
    WORK_FOR_ANY_GRAPH = 1 << 28,
    MULTIPLY_ADDS_PER_ELEMENT = 16,
    /* Fewer elements are computed again sooner than they are looked up. */
    SHARED_FROM = 64
};

tn_status builder_run(builder *b, void (*body)(builder *b, void *payload), void *payload) {
    if (setjmp(b->unwind))
        return b->failure;
    body(b, payload);
    return TN_OK;
}

static _Noreturn void unwind(builder *b, tn_status status) {
    b->failure = status;
    longjmp(b->unwind, 1);
}

void build_fail(builder *b, tn_status status, const char *format, ...) {
    char cause[ERROR_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (b->origin)
        error_write("%s \"%s\" %s", b->origin->op_type, b->origin->name, cause);
    else
        error_write("%s", cause);
    unwind(b, status);
}

void build_try(builder *b, tn_status status) {
    if (status == TN_OK)
        return;
    if (b->origin)
        error_prefix("%s \"%s\"", b->origin->op_type, b->origin->name);
    unwind(b, status);
}

static void *allocate_in(builder *b, region *where, size_t count, size_t size) {
    void *memory = region_alloc(where, count, size);
    if (!memory)
        unwind(b, TN_ERROR_MEMORY);
    return memory;
}

void *build_alloc(builder *b, size_t count, size_t size) {
    return allocate_in(b, &b->program->memory, count, size);
}

void *build_lasting(builder *b, size_t count, size_t size) {
    program *p = b->program;
    return allocate_in(b, p->lasting ? p->lasting : &p->memory, count, size);
}

void program_limit_work(program *p, const graph *g, double growth) {
    double stored = 0;
    for (size_t i = 0; i < g->edges.count; i++)
        if (edge_is_initializer(g->edges.items[i]))
            stored += (double)tn_shape_count(&g->edges.items[i]->shape);
    FOR_EACH_NODE (n, g)
        for (const attribute *a = n->attributes; a; a = a->next)
            stored += (double)MAX(a->count, tn_shape_count(&a->tensor.shape));
    p->most_work = WORK_FOR_ANY_GRAPH + growth * stored;
}

void build_spend(builder *b, double elements) {
    program *p = b->program;
    p->work += elements;
    SUPPORT(b, !p->most_work || p->work <= p->most_work,
            "takes the work on constants to %.3g elements; for a model of this size the limit is "
            "%.3g",
            p->work, p->most_work);
}

value *build_value(builder *b, tn_dtype dtype, const tn_shape *shape) {
    REQUIRE(b, shape_is_valid(shape), "gives a tensor of the impossible shape %s",
            shape_text(shape).text);
    SUPPORT(b, tn_dtype_size(dtype), "gives a tensor of the unsupported element type %d", dtype);
    value *v = build_alloc(b, 1, sizeof *v);
    *v = (value){.dtype = dtype, .shape = *shape, .id = b->program->value_count++};
    return v;
}

void build_output(builder *b, instruction *self, tn_dtype dtype, const tn_shape *shape) {
    value *v = build_value(b, dtype, shape);
    v->producer = self;
    for (int i = 0; i < self->input_count; i++)
        v->learns |= dtype == TN_FLOAT32 && self->inputs[i] && self->inputs[i]->learns;
    self->outputs[self->output_count++] = v;
}

value *build_constant(builder *b, tn_dtype dtype, const tn_shape *shape, const void *data) {
    value *v = build_value(b, dtype, shape);
    void *copy = build_alloc(b, value_bytes(v), 1);
    if (data)
        memcpy(copy, data, value_bytes(v));
    v->data = copy;
    return v;
}

value *build_scalar(builder *b, tn_dtype dtype, double number) {
    value *v = build_constant(b, dtype, &(tn_shape){0}, NULL);
    element_set_real(dtype, (void *)v->data, 0, number);
    return v;
}

static void link_instruction(program *p, instruction *self, instruction *before) {
    self->previous = before ? before->previous : p->last;
    self->next = before;
    *(self->previous ? &self->previous->next : &p->first) = self;
    *(self->next ? &self->next->previous : &p->last) = self;
}

void program_remove(program *p, instruction *self) {
    *(self->previous ? &self->previous->next : &p->first) = self->next;
    *(self->next ? &self->next->previous : &p->last) = self->previous;
}

void program_move(program *p, instruction *self, instruction *before) {
    program_remove(p, self);
    link_instruction(p, self, before);
}

void program_replace(program *p, instruction *self, instruction *with) {
    program_move(p, with, self);
    program_remove(p, self);
    with->outputs[0] = self->outputs[0];
    with->outputs[0]->producer = with;
}

void builder_insert_before(builder *b, instruction *next) {
    b->before = next;
    b->stage = next->stage;
    b->origin = next->origin;
}

void builder_insert_in_stage(builder *b, stage wanted) {
    b->before = NULL;
    for (instruction *i = b->program->last; i && i->stage > wanted; i = i->previous)
        b->before = i;
    b->stage = wanted;
    b->origin = NULL;
}

static bool can_fold(const instruction *self) {
    if (self->primitive->flags & (PRIMITIVE_RANDOM | PRIMITIVE_UPDATES_STATISTIC))
        return false;
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i] && !self->inputs[i]->data)
            return false;
    return true;
}

static tn_tensor constant_view(const value *v) {
    return (tn_tensor){.dtype = v->dtype, .shape = v->shape, .data = (void *)v->data};
}

static double elements_of(value *const *operands, int count) {
    double elements = 0;
    for (int i = 0; i < count; i++)
        elements += operands[i] ? (double)value_count(operands[i]) : 0;
    return elements;
}

static void pay_for_folding(builder *b, const instruction *self) {
    const primitive *what = self->primitive;
    build_spend(b, what->reference_work ? what->reference_work(self)
                                        : MAX(elements_of(self->inputs, self->input_count),
                                              elements_of(self->outputs, self->output_count)));
    if (what->multiply_adds) /* Second, since those of huge operands overflow. */
        build_spend(b, (double)what->multiply_adds(self) / MULTIPLY_ADDS_PER_ELEMENT);
}

/* The outputs lie end to end, each from a cache line. */
static size_t output_offset(const instruction *self, int index) {
    size_t offset = 0;
    for (int i = 0; i < index; i++)
        offset += round_up(value_bytes(self->outputs[i]), CACHE_LINE);
    return offset;
}

typedef struct folding {
    const instruction *instruction;
    tn_tensor *in;
} folding;

static tn_status run_reference(const folding *f, char *results) {
    const instruction *self = f->instruction;
    tn_tensor out[MOST_OUTPUTS] = {0};
    for (int i = 0; i < self->input_count; i++)
        if (self->inputs[i])
            f->in[i] = constant_view(self->inputs[i]);
    for (int i = 0; i < self->output_count; i++) {
        out[i] = constant_view(self->outputs[i]);
        out[i].data = results + output_offset(self, i);
    }
    kernel_call call = {.params = self->params,
                        .in = f->in,
                        .out = out,
                        .input_count = self->input_count,
                        .output_count = self->output_count};
    return output_offset(self, self->output_count) ? self->primitive->reference(&call) : TN_OK;
}

static bool repeats_input(const instruction *self, const float *results) {
    if (!(self->primitive->flags & PRIMITIVE_ROUNDS) || self->output_count != 1)
        return false;
    const float *x = self->inputs[0]->data;
    for (size_t i = 0, count = value_count(self->inputs[0]); i < count; i++)
        if (x[i] != results[i])
            return false;
    return true;
}

/* Keeps nothing if they repeat the input, which saves a copy of each weight of a quantized file. */
static tn_status make_results(prepared *out, void *payload) {
    const instruction *self = ((const folding *)payload)->instruction;
    TRY(prepared_allocate(out, output_offset(self, self->output_count)));
    TRY(run_reference(payload, out->data));
    if (repeats_input(self, out->data)) {
        out->destroy(out->data);
        *out = (prepared){0};
    }
    return TN_OK;
}

static uint64_t form_of(const value *v) {
    size_t bytes = (size_t)v->shape.rank * sizeof *v->shape.dims;
    return random_bits(identity_of_bytes(v->shape.dims, bytes), v->dtype);
}

static weight_key key_of_results(const instruction *self) {
    const primitive *what = self->primitive;
    weight_key key = {0};
    KEY_ADD(&key, (uintptr_t)what, output_offset(self, self->output_count),
            form_of(self->outputs[0]));
    if (what->add_to_key)
        what->add_to_key(&key, self->params);
    else
        KEY_ADD(&key, identity_of_bytes(self->params, what->params_size));
    for (int i = 0; i < self->input_count; i++)
        KEY_ADD(&key, value_identity(self->inputs[i]),
                self->inputs[i] ? form_of(self->inputs[i]) : 0);
    return key;
}

static void fold_as_view(instruction *self) {
    self->outputs[0]->data = self->inputs[0]->data;
    self->outputs[0]->identity = self->inputs[0]->identity;
    self->outputs[0]->lasts = self->inputs[0]->lasts;
}

static void evaluate(builder *b, instruction *self) {
    pay_for_folding(b, self);
    tn_tensor few[PADDED_OPERANDS] = {0};
    folding f = {self, few};
    if (self->input_count > PADDED_OPERANDS)
        f.in = build_alloc(b, (size_t)self->input_count, sizeof *f.in);
    bool shared = b->program->weights && !(self->primitive->flags & PRIMITIVE_HAS_TABLES) &&
                  MAX(elements_of(self->inputs, self->input_count),
                      elements_of(self->outputs, self->output_count)) >= SHARED_FROM;
    const void *results;
    uint64_t identity = 0;
    if (shared) {
        weight_key key = key_of_results(self);
        build_try(b, weights_get(&results, b->program->weights, &key, make_results, &f));
        if (!results) {
            fold_as_view(self);
            return;
        }
        identity = identity_of_bytes(key.words, key.count * sizeof *key.words);
    } else {
        char *own = build_alloc(b, output_offset(self, self->output_count), 1);
        build_try(b, run_reference(&f, own));
        results = own;
    }
    for (int i = 0; i < self->output_count; i++) {
        value *v = self->outputs[i];
        v->data = (const char *)results + output_offset(self, i);
        v->identity = shared ? identity + (uint64_t)i : 0;
        v->lasts = shared;
    }
}

bool build_fold(builder *b, instruction *self) {
    if (!can_fold(self))
        return false;
    if (self->primitive->flags & PRIMITIVE_VIEW)
        fold_as_view(self);
    else
        evaluate(b, self);
    for (int i = 0; i < self->output_count; i++)
        self->outputs[i]->producer = NULL;
    program_remove(b->program, self);
    return true;
}

instruction *build_instruction(builder *b, const primitive *what, const void *params,
                               value *const *inputs, int input_count) {
    instruction *self = build_alloc(b, 1, sizeof *self);
    *self = (instruction){
        .program = b->program,
        .primitive = what,
        .params = build_alloc(b, 1, what->params_size),
        .input_count = input_count,
        .inputs = build_alloc(b, (size_t)MAX(input_count, PADDED_OPERANDS), sizeof *inputs),
        .origin = b->origin,
        .stage = what->flags & PRIMITIVE_UPDATES_STATISTIC ? STAGE_STATISTICS : b->stage};
    if (params)
        memcpy(self->params, params, what->params_size);
    for (int i = 0; i < input_count; i++)
        self->inputs[i] = inputs[i];
    what->infer(b, self);
    link_instruction(b->program, self, b->before);
    build_fold(b, self);
    return self;
}
