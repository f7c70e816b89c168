/* One walk over the file's fields checks them, and copies those of our schema into a skeleton: a
 * small file in which each raw_data is a byte_range. protobuf-c, which copies whatever it is given,
 * then parses the skeleton. */
#include "onnx/parse.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    MOST_DEPTH = 64,
    MOST_MESSAGES = 4 * 1000 * 1000,
    MOST_FIELDS = 16 * 1000 * 1000,
    IR_VERSION_TAG = 0x08,  /* With which every writer starts the file. */
    MOST_HEADER_BYTES = 20, /* Two varints. */
    LENGTH_BYTES = 5,       /* A varint that has room for any length. */
    WINDOW_BYTES = 4096
};

typedef struct scanner {
    const byte_source *from;
    uint8_t first_byte;
    size_t messages, fields;
    uint8_t window[WINDOW_BYTES]; /* The source's bytes from window_start to window_end. */
    uint64_t window_start, window_end;
    uint8_t *skeleton;
    size_t length, capacity;
} scanner;

/* A field as it lies in the file: a tag, perhaps a length, and the contents. */
typedef struct wire_field {
    uint32_t number;
    unsigned wire_type;
    uint64_t start, tag_end, contents, end;
} wire_field;

static tn_status damaged(const scanner *s, uint64_t at) {
    if (s->first_byte != IR_VERSION_TAG)
        return FAIL(TN_ERROR_FORMAT, "is not an ONNX file");
    return FAIL(TN_ERROR_FORMAT, "is damaged at byte %" PRIu64 ", or is not an ONNX file", at);
}

static tn_status truncated(const scanner *s, uint64_t field) {
    if (s->first_byte != IR_VERSION_TAG)
        return damaged(s, field);
    return FAIL(TN_ERROR_FORMAT,
                "is truncated: it ends after %" PRIu64
                " bytes, inside the field that starts at byte %" PRIu64,
                s->from->length, field);
}

/* Most fields are a few bytes long, so they come through the window. */
static tn_status fetch(scanner *s, uint8_t *to, uint64_t start, uint64_t end) {
    if (end - start > WINDOW_BYTES)
        return source_read(s->from, to, end - start, start);
    if (start < s->window_start || end > s->window_end) {
        s->window_start = start;
        s->window_end = MIN(start + WINDOW_BYTES, s->from->length);
        TRY(source_read(s->from, s->window, s->window_end - start, start));
    }
    memcpy(to, s->window + (start - s->window_start), end - start);
    return TN_OK;
}

/* Appends a range of the source to the skeleton, and leaves `room` more bytes after it. */
static tn_status keep(scanner *s, uint64_t start, uint64_t end, size_t room) {
    size_t at = s->length;
    s->length += end - start + room;
    TRY(mem_reserve(&s->skeleton, &s->capacity, s->length, 1));
    return fetch(s, s->skeleton + at, start, end);
}

/* Fills in the length of what the skeleton has gained since `start`. It stands just before. */
static void write_length(scanner *s, size_t start) {
    uint8_t *digits = s->skeleton + start - LENGTH_BYTES;
    for (size_t i = 0, rest = s->length - start; i < LENGTH_BYTES; i++, rest >>= 7)
        digits[i] = (uint8_t)((rest & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Moves `*at` to the field's contents. A varint is passed over, and then has length 0. */
static bool take_length(const uint8_t **at, const uint8_t *end, unsigned wire, uint64_t *length) {
    bool taken = true;
    if (wire == PROTOBUF_C_WIRE_TYPE_VARINT || wire == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        taken = take_varint(at, end, length);
    if (wire != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        *length = wire == PROTOBUF_C_WIRE_TYPE_64BIT   ? 8
                  : wire == PROTOBUF_C_WIRE_TYPE_32BIT ? 4
                                                       : 0;
    return taken;
}

static bool is_wire_type(unsigned wire) {
    return wire <= PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED || wire == PROTOBUF_C_WIRE_TYPE_32BIT;
}

/* The field that starts at `start`, in a message that ends at `end`. */
static tn_status find_field(wire_field *out, scanner *s, uint64_t start, uint64_t end, int depth) {
    uint8_t header[MOST_HEADER_BYTES];
    size_t count = MIN(end - start, sizeof header);
    TRY(fetch(s, header, start, start + count));
    const uint8_t *at = header;
    uint64_t tag, length = 0;
    bool has_tag = take_varint(&at, header + count, &tag);
    if (tag < 8 || tag > UINT32_MAX || !is_wire_type(tag & 7))
        return damaged(s, start);
    *out = (wire_field){(uint32_t)(tag >> 3), tag & 7, start, start + (uint64_t)(at - header)};
    bool has_length = has_tag && take_length(&at, header + count, out->wire_type, &length);
    out->contents = start + (uint64_t)(at - header);
    if (!has_length || length > end - out->contents)
        return depth ? damaged(s, start) : truncated(s, start);
    out->end = out->contents + length;
    return TN_OK;
}

static tn_status keep_range_of(scanner *s, const wire_field *f) {
    byte_range range = {(uint32_t)f->contents, (uint32_t)(f->end - f->contents)};
    TRY(keep(s, f->start, f->tag_end, LENGTH_BYTES + sizeof range));
    memcpy(s->skeleton + s->length - sizeof range, &range, sizeof range);
    write_length(s, s->length - sizeof range);
    return TN_OK;
}

byte_range parsed_raw_data(const Onnx__TensorProto *tensor) {
    byte_range range = {0};
    if (tensor->has_raw_data)
        memcpy(&range, tensor->raw_data.data, sizeof range);
    return range;
}

static bool is_raw_data(const ProtobufCMessageDescriptor *type,
                        const ProtobufCFieldDescriptor *field) {
    return type == &onnx__tensor_proto__descriptor &&
           field->offset == offsetof(Onnx__TensorProto, raw_data);
}

/* protobuf-c recurses without a limit, and merges a message that is given twice in quadratic
 * time. Only the schema tells a nested message from bytes. */
static tn_status scan_message(scanner *s, const ProtobufCMessageDescriptor *type, uint64_t start,
                              uint64_t end, int depth) {
    if (depth > MOST_DEPTH)
        return FAIL(TN_ERROR_UNSUPPORTED, "nests more than %d levels deep", MOST_DEPTH);
    if (++s->messages > MOST_MESSAGES)
        return FAIL(TN_ERROR_UNSUPPORTED, "has more than %d protobuf messages", MOST_MESSAGES);
    uint64_t seen = 0;
    for (wire_field f = {.end = start}; f.end < end;) {
        if (++s->fields > MOST_FIELDS)
            return FAIL(TN_ERROR_UNSUPPORTED, "has more than %d protobuf fields", MOST_FIELDS);
        TRY(find_field(&f, s, f.end, end, depth));
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, f.number);
        if (!field) {
            TRY(type == &onnx__unread__descriptor ? keep(s, f.start, f.end, 0) : TN_OK);
            continue;
        }
        bool has_length = f.wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        if (is_raw_data(type, field)) {
            TRY(has_length ? keep_range_of(s, &f) : damaged(s, f.start));
        } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            uint64_t bit = (uint64_t)1 << (field - type->fields);
            if (!has_length || (field->label != PROTOBUF_C_LABEL_REPEATED && (seen & bit)))
                return damaged(s, f.start);
            seen |= bit;
            TRY(keep(s, f.start, f.tag_end, LENGTH_BYTES));
            size_t inner = s->length;
            TRY(scan_message(s, field->descriptor, f.contents, f.end, depth + 1));
            write_length(s, inner);
        } else {
            TRY(keep(s, f.start, f.end, 0));
        }
    }
    return TN_OK;
}

static void *allocate(void *failed, size_t bytes) {
    void *memory = mem_alloc(bytes, 1);
    if (!memory)
        *(bool *)failed = true;
    return memory;
}

static void release(void *failed, void *memory) {
    (void)failed;
    mem_free(memory);
}

static tn_status unpack(Onnx__ModelProto **out, scanner *s) {
    TRY(fetch(s, &s->first_byte, 0, 1));
    TRY(scan_message(s, &onnx__model_proto__descriptor, 0, s->from->length, 0));
    bool failed = false;
    *out = onnx__model_proto__unpack(&(ProtobufCAllocator){allocate, release, &failed}, s->length,
                                     s->skeleton);
    if (*out)
        return TN_OK;
    return failed ? TN_ERROR_MEMORY : FAIL(TN_ERROR_FORMAT, "is damaged, or is not an ONNX file");
}

void onnx_free_parsed(Onnx__ModelProto *model) {
    if (model)
        onnx__model_proto__free_unpacked(model, &(ProtobufCAllocator){allocate, release, NULL});
}

tn_status onnx_parse(Onnx__ModelProto **out, const byte_source *from) {
    if (!from->length)
        return FAIL(TN_ERROR_FORMAT, "is empty, so it is not an ONNX file");
    TRY(refuse_foreign_format(from));
    if (from->length > INT_MAX)
        return FAIL(TN_ERROR_FORMAT, "is over 2 GiB, which no ONNX file can be; a larger model "
                                     "keeps its weights in external data");
    scanner s = {.from = from};
    tn_status status = unpack(out, &s);
    mem_free(s.skeleton);
    return status;
}
