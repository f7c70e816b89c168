/* Changes one field of a model, which it finds through protobuf-c's descriptors. */
#include <schema.pb-c.h>
#include <stdlib.h>

#include "onnx/deflated.h"
#include "support/mutate.h"

enum {
    GROWTH = 64 /* The bytes that a text may gain. */
};

typedef struct site {
    ProtobufCMessage *message;
    const ProtobufCFieldDescriptor *field;
} site;

typedef struct mutator {
    dice *dice;
    Onnx__ModelProto *model;
    region memory;
} mutator;

/* Among the fields that are set, or only those called `name`. */
typedef struct draw {
    const char *name;
    site chosen;
    size_t seen;
} draw;

static void *allocate(void *memory, size_t bytes) {
    void *block = region_alloc(memory, bytes, 1);
    must(block ? TN_OK : TN_ERROR_MEMORY);
    return block;
}

static void keep(void *memory, void *block) {
    (void)memory, (void)block;
}

static void *member(site s, unsigned offset) {
    return (char *)s.message + offset;
}

static bool is_list(site s) {
    return s.field->label == PROTOBUF_C_LABEL_REPEATED;
}

static size_t item_size(site s) {
    switch (s.field->type) {
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_DOUBLE: return sizeof(int64_t);
    default: return sizeof(int32_t);
    }
}

static size_t item_count(site s) {
    const void *quantifier = member(s, s.field->quantifier_offset);
    if (is_list(s))
        return *(const size_t *)quantifier;
    if (s.field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)quantifier == s.field->id;
    if (s.field->quantifier_offset)
        return *(const protobuf_c_boolean *)quantifier != 0;
    return *(void **)member(s, s.field->offset) != NULL;
}

static void *item(site s, size_t index) {
    void *place = member(s, s.field->offset);
    return (is_list(s) ? *(char **)place : (char *)place) + index * item_size(s);
}

static void visit(mutator *m, draw *d, ProtobufCMessage *message) {
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        site s = {message, &message->descriptor->fields[f]};
        size_t count = item_count(s);
        bool nested = s.field->type == PROTOBUF_C_TYPE_MESSAGE;
        bool fits = d->name ? strcmp(s.field->name, d->name) == 0 : is_list(s) || !nested;
        if (count && fits && roll(m->dice, ++d->seen) == 0)
            d->chosen = s;
        for (size_t i = 0; nested && i < count; i++)
            visit(m, d, *(ProtobufCMessage **)item(s, i));
    }
}

/* Its `field` is NULL if there is none. */
static site any_site(mutator *m, const char *name) {
    draw d = {name};
    visit(m, &d, &m->model->base);
    return d.chosen;
}

static void *any_item(mutator *m, site s) {
    return item(s, roll(m->dice, item_count(s)));
}

/* A node that was shared could end up inside its own subgraph. */
static ProtobufCMessage *copy_message(mutator *m, const ProtobufCMessage *message) {
    uint8_t *bytes = allocate(&m->memory, protobuf_c_message_get_packed_size(message));
    size_t size = protobuf_c_message_pack(message, bytes);
    return protobuf_c_message_unpack(
        message->descriptor, &(ProtobufCAllocator){allocate, keep, &m->memory}, size, bytes);
}

/* Removes an item, or adds one from a list like it. */
static void resize_list(mutator *m, site s) {
    size_t *count = member(s, s.field->quantifier_offset), size = item_size(s);
    size_t at = roll(m->dice, *count);
    site donor = any_site(m, s.field->name);
    if (donor.field != s.field || roll(m->dice, 2)) {
        memmove(item(s, at), item(s, at + 1), (--*count - at) * size);
        return;
    }
    char *longer = allocate(&m->memory, (*count + 1) * size);
    memcpy(longer, item(s, 0), *count * size);
    memcpy(longer + *count * size, any_item(m, donor), size);
    if (s.field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **added = (ProtobufCMessage **)(void *)longer + *count;
        *added = copy_message(m, *added);
    }
    *(void **)member(s, s.field->offset) = longer;
    ++*count;
}

static ProtobufCBinaryData mutated_text(mutator *m, const void *text, size_t length) {
    uint8_t *copy = allocate(&m->memory, length + GROWTH + 1);
    if (length)
        memcpy(copy, text, length);
    length = mutate_json(copy, length, length + GROWTH, m->dice);
    copy[length] = '\0';
    return (ProtobufCBinaryData){length, copy};
}

static const char *other_text(mutator *m, site s, const char *old) {
    static const char *const names[] = {"input", "output", "name"};
    const char *field = s.field->name;
    if (strcmp(field, "op_type") == 0)
        return tn_operator_name(roll(m->dice, tn_operator_count()));
    const char *inflated;
    size_t count;
    if (strcmp(field, "value") == 0 && deflated_read(&inflated, &count, &m->memory, old) == TN_OK) {
        ProtobufCBinaryData other = mutated_text(m, inflated, count);
        succeeds(deflated_write(&old, &m->memory, (const char *)other.data, other.len));
        return old;
    }
    site donor = any_site(m, names[roll(m->dice, COUNT_OF(names))]);
    size_t action = strcmp(field, "value") == 0 ? 0 : roll(m->dice, 8);
    if (action == 0 || !donor.field || donor.field->type != PROTOBUF_C_TYPE_STRING)
        return (char *)mutated_text(m, old, strlen(old)).data;
    return action == 1 ? "" : *(char **)any_item(m, donor);
}

static void mutate_bytes(mutator *m, site s, ProtobufCBinaryData *bytes) {
    if (strcmp(s.field->name, "raw_data") != 0) {
        *bytes = mutated_text(m, bytes->data, bytes->len);
    } else if (bytes->len && (bytes->len < sizeof(float) || roll(m->dice, 4) == 0)) {
        size_t at = roll(m->dice, bytes->len);
        bytes->data[at] = (uint8_t)awkward_integer(m->dice, bytes->data[at]);
    } else {
        mutate_number(bytes->data, bytes->len, m->dice);
    }
}

static void mutate_site(mutator *m, site s) {
    if (is_list(s) && (s.field->type == PROTOBUF_C_TYPE_MESSAGE || roll(m->dice, 4) == 0)) {
        resize_list(m, s);
        return;
    }
    void *place = any_item(m, s);
    switch (s.field->type) {
    case PROTOBUF_C_TYPE_MESSAGE: break;
    case PROTOBUF_C_TYPE_STRING: *(const char **)place = other_text(m, s, *(char **)place); break;
    case PROTOBUF_C_TYPE_BYTES: mutate_bytes(m, s, place); break;
    case PROTOBUF_C_TYPE_FLOAT: *(float *)place = (float)awkward_real(m->dice); break;
    case PROTOBUF_C_TYPE_DOUBLE: *(double *)place = awkward_real(m->dice); break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        *(int64_t *)place = awkward_integer(m->dice, *(int64_t *)place);
        break;
    default: *(int32_t *)place = (int32_t)roll(m->dice, 28) - 1; /* These are kinds and types. */
    }
}

/* A tensor whose data does not fit its shape and type is refused before anything sees it. */
static void refit_data(mutator *m, Onnx__TensorProto *t) {
    size_t bytes = tn_dtype_size((tn_dtype)t->data_type);
    for (size_t axis = 0; axis < t->n_dims; axis++)
        if (!checked_multiply(bytes, (size_t)t->dims[axis], &bytes))
            return;
    if (bytes > 4096 || !t->has_raw_data)
        return;
    uint8_t *data = allocate(&m->memory, bytes);
    for (size_t i = 0; t->raw_data.len && i < bytes; i++)
        data[i] = t->raw_data.data[i % t->raw_data.len];
    t->raw_data = (ProtobufCBinaryData){bytes, data};
}

static void mutate_model(mutator *m) {
    static const char *const telling[] = {
        "dims",     "dims",  "dim_value", "dim_value", "dim",      "ints",    "ints", "i",
        "raw_data", "input", "op_type",   "data_type", "raw_data", "version", "value"};
    site s = any_site(m, telling[roll(m->dice, COUNT_OF(telling))]);
    if (!s.field || roll(m->dice, 4) == 0)
        s = any_site(m, NULL);
    if (!s.field)
        return;
    mutate_site(m, s);
    if (s.message->descriptor == &onnx__tensor_proto__descriptor)
        refit_data(m, (Onnx__TensorProto *)s.message);
}

size_t mutate_onnx(uint8_t *data, size_t size, size_t room, dice *d) {
    mutator m = {.dice = d};
    if (roll(d, 16))
        m.model =
            onnx__model_proto__unpack(&(ProtobufCAllocator){allocate, keep, &m.memory}, size, data);
    if (m.model)
        mutate_model(&m);
    bool fits = m.model && onnx__model_proto__get_packed_size(m.model) <= room;
    size = fits ? onnx__model_proto__pack(m.model, data) : LLVMFuzzerMutate(data, size, room);
    region_release(&m.memory);
    return size;
}
