#include "onnx/parse.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    MOST_DEPTH = 64,
    MOST_MESSAGES = 4 * 1000 * 1000,
    MOST_FIELDS = 16 * 1000 * 1000,
    IR_VERSION_TAG = 0x08 /* With which every writer starts the file. */
};

typedef struct scanner {
    const uint8_t *start, *end;
    size_t messages, fields;
} scanner;

static tn_status damaged(const scanner *s, const uint8_t *at) {
    if (*s->start != IR_VERSION_TAG)
        return FAIL(TN_ERROR_FORMAT, "is not an ONNX file");
    return FAIL(TN_ERROR_FORMAT, "is damaged at byte %td, or is not an ONNX file", at - s->start);
}

static tn_status truncated(const scanner *s, const uint8_t *field) {
    if (*s->start != IR_VERSION_TAG)
        return damaged(s, field);
    return FAIL(TN_ERROR_FORMAT,
                "is truncated: it ends after %td bytes, inside the field that starts at byte %td",
                s->end - s->start, field - s->start);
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
    return taken && *length <= (uint64_t)(end - *at);
}

static bool is_wire_type(unsigned wire) {
    return wire <= PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED || wire == PROTOBUF_C_WIRE_TYPE_32BIT;
}

/* protobuf-c recurses without a limit, and merges a message that is given twice in quadratic
 * time. Only the schema tells a nested message from bytes. */
static tn_status scan_message(scanner *s, const ProtobufCMessageDescriptor *type, const uint8_t *at,
                              const uint8_t *end, int depth) {
    if (depth > MOST_DEPTH)
        return FAIL(TN_ERROR_UNSUPPORTED, "nests more than %d levels deep", MOST_DEPTH);
    if (++s->messages > MOST_MESSAGES)
        return FAIL(TN_ERROR_UNSUPPORTED, "has more than %d protobuf messages", MOST_MESSAGES);
    uint64_t seen = 0;
    while (at < end) {
        if (++s->fields > MOST_FIELDS)
            return FAIL(TN_ERROR_UNSUPPORTED, "has more than %d protobuf fields", MOST_FIELDS);
        const uint8_t *begin = at;
        uint64_t tag, length;
        bool has_tag = take_varint(&at, end, &tag);
        unsigned wire = tag & 7;
        if (tag < 8 || tag > UINT32_MAX || !is_wire_type(wire))
            return damaged(s, begin);
        if (!has_tag || !take_length(&at, end, wire, &length))
            return depth ? damaged(s, begin) : truncated(s, begin);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE) {
            uint64_t bit = (uint64_t)1 << (field - type->fields);
            if (wire != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ||
                (field->label != PROTOBUF_C_LABEL_REPEATED && (seen & bit)))
                return damaged(s, begin);
            seen |= bit;
            TRY(scan_message(s, field->descriptor, at, at + length, depth + 1));
        }
        at += length;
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

static tn_status unpack(Onnx__ModelProto **out, const uint8_t *bytes, size_t length) {
    scanner s = {.start = bytes, .end = bytes + length};
    TRY(scan_message(&s, &onnx__model_proto__descriptor, s.start, s.end, 0));
    bool failed = false;
    *out =
        onnx__model_proto__unpack(&(ProtobufCAllocator){allocate, release, &failed}, length, bytes);
    if (*out)
        return TN_OK;
    return failed ? TN_ERROR_MEMORY : FAIL(TN_ERROR_FORMAT, "is damaged, or is not an ONNX file");
}

void onnx_free_parsed(Onnx__ModelProto *model) {
    if (model)
        onnx__model_proto__free_unpacked(model, &(ProtobufCAllocator){allocate, release, NULL});
}

tn_status read_exactly(int descriptor, void *buffer, size_t bytes, uint64_t offset) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(descriptor, (char *)buffer + done, bytes - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            return FAIL(TN_ERROR_IO, "%s", got ? strerror(errno) : "shrank while it was read");
        done += (size_t)MAX(got, 0);
    }
    return TN_OK;
}

static tn_status check_file(int descriptor, size_t *length) {
    struct stat file;
    if (fstat(descriptor, &file) != 0)
        return FAIL(TN_ERROR_IO, "%s", strerror(errno));
    if (S_ISDIR(file.st_mode))
        return FAIL(TN_ERROR_IO, "is a folder, not an ONNX file. A TensorFlow SavedModel converts "
                                 "with: python -m tf2onnx.convert --saved-model FOLDER");
    if (!S_ISREG(file.st_mode))
        return FAIL(TN_ERROR_IO, "is not a regular file");
    *length = (size_t)file.st_size;
    if (!*length)
        return FAIL(TN_ERROR_FORMAT, "is empty, so it is not an ONNX file");
    uint8_t start[SIGNATURE_BYTES];
    TRY(read_exactly(descriptor, start, MIN(*length, sizeof start), 0));
    const char *advice = foreign_format_advice(start, MIN(*length, sizeof start));
    if (advice)
        return FAIL(TN_ERROR_FORMAT, "%s", advice);
    if (*length > INT_MAX)
        return FAIL(TN_ERROR_FORMAT, "is over 2 GiB, which no ONNX file can be; a larger model "
                                     "keeps its weights in external data");
    return TN_OK;
}

tn_status onnx_parse_file(Onnx__ModelProto **out, int descriptor, uint64_t *file_bytes) {
    size_t length;
    TRY(check_file(descriptor, &length));
    *file_bytes = length;
    uint8_t *bytes = mem_alloc(length, 1);
    if (!bytes)
        return TN_ERROR_MEMORY;
    tn_status status = read_exactly(descriptor, bytes, length, 0);
    if (status == TN_OK)
        status = unpack(out, bytes, length);
    mem_free(bytes);
    return status;
}
