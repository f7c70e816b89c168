/* The inspection as one screen of text. */
#include <thinnet/preprocess.h>

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "jobs/findings.h"
#include "jobs/inspect/inspection.h"
#include "text/table.h"

enum {
    MOST_PORT_ROWS = 4,
    MOST_PORT_NAMES = 3,
    WIDEST_NAME = 64
};

static const double LEAST_SHARE = 0.005;  /* Less would show as 0%. */
static const double NOTABLE_SHARE = 0.05; /* Rounding to bytes makes some zeros too. */

static phrase as_share(double part, double whole) {
    if (!(part > 0 && whole > 0))
        return (phrase){""};
    return part < LEAST_SHARE * whole ? (phrase){"<1%"}
                                      : phrase_format("%.0f%%", 100 * fmin(part / whole, 1));
}

static phrase as_time(double seconds) {
    double scale = seconds < 0.995e-3 ? 1e6 : seconds < 0.995 ? 1e3 : 1, time = seconds * scale;
    return phrase_format(time < 9.95 ? "%.1f %s" : "%.0f %s", time,
                         scale == 1e6   ? "µs"
                         : scale == 1e3 ? "ms"
                                        : "s");
}

/* Facts */

/* Neighbours of one type and shape share a row, as a decoder has dozens. */
static void add_ports(text_table *rows, const char *heading, const tn_port *ports, size_t count) {
    for (size_t first = 0, end, shown = 0; first < count; first = end) {
        const tn_port *port = &ports[first];
        if (shown++ == MOST_PORT_ROWS && count - first > 1) {
            TABLE_ROW(rows, "", phrase_format("and %zu more", count - first).text);
            return;
        }
        for (end = first + 1; end < count && ports[end].dtype == port->dtype &&
                              shape_equal(&ports[end].shape, &port->shape);)
            end++;
        phrase names = phrase_format("%.60s", port->name);
        if (end - first > MOST_PORT_NAMES)
            names = phrase_format("%s and %zu more", names.text, end - first - 1);
        for (size_t i = first + 1; end - first <= MOST_PORT_NAMES && i < end; i++)
            names = phrase_format("%s, %.40s", names.text, ports[i].name);
        phrase about = phrase_format("%s: %s %s", names.text, tn_dtype_name(port->dtype),
                                     as_shape(&port->shape).text);
        TABLE_ROW(rows, first ? "" : heading, about.text);
    }
}

static tn_status add_classes(text_table *rows, const tn_model *model) {
    tn_classes *classes;
    TRY(tn_classes_new(&classes, model));
    if (classes->count)
        TABLE_ROW(rows, "Classes",
                  phrase_format("%zu, from %.60s to %.60s", classes->count, classes->names[0],
                                classes->names[classes->count - 1])
                      .text);
    tn_classes_free(classes);
    return TN_OK;
}

/* "52% embeddings, 47% dense layers", the largest first. */
static phrase as_kinds(const inspection *in, bool of_time) {
    static const char *const NAMES[] = {
        [KIND_CONVOLUTION] = "convolutions",     [KIND_DEPTHWISE] = "depthwise convolutions",
        [KIND_DENSE] = "dense layers",           [KIND_RECURRENT] = "recurrent layers",
        [KIND_EMBEDDING] = "embeddings",         [KIND_ATTENTION] = "attention",
        [KIND_UNSUPPORTED] = "unsupported nodes"};
    double parts[KIND_OTHER], whole = of_time ? in->result.seconds : (double)in->bytes;
    for (layer_kind k = 0; k < KIND_OTHER; k++)
        parts[k] = of_time ? in->kinds[k].seconds : (double)in->kinds[k].bytes;
    phrase listed = {""};
    for (double rest = whole;;) {
        layer_kind largest = 0;
        for (layer_kind k = 0; k < KIND_OTHER; k++)
            largest = parts[k] > parts[largest] ? k : largest;
        if (parts[largest] <= LEAST_SHARE * whole)
            return *listed.text && rest >= NOTABLE_SHARE * whole
                       ? phrase_format("%s, %s other", listed.text, as_share(rest, whole).text)
                       : listed;
        listed = phrase_format("%s%s%s %s", listed.text, *listed.text ? ", " : "",
                               as_share(parts[largest], whole).text, NAMES[largest]);
        rest -= parts[largest];
        parts[largest] = 0;
    }
}

static void add_size(text_table *rows, const inspection *in) {
    const tn_inspection *r = &in->result;
    phrase zeros = r->sparsity < NOTABLE_SHARE ? (phrase){""}
                                               : phrase_format(", and %s of the weights are zero",
                                                               as_percent(r->sparsity).text);
    TABLE_ROW(rows, "Parameters",
              phrase_format("%s%s", as_count(r->parameters).text, zeros.text).text);
    phrase kinds = as_kinds(in, false);
    uint64_t file = in->model->graph->file_bytes;
    TABLE_ROW(rows, file ? "File" : "Tensors",
              phrase_format("%s%s%s", as_bytes(file ? file : in->bytes).text,
                            *kinds.text ? ": " : "", kinds.text)
                  .text);
}

static void add_control_flow(text_table *rows, const inspection *in) {
    size_t branches = 0, loops = 0;
    for (size_t i = 0; i < in->layers.count; i++) {
        branches += node_is(layer_at(in, i)->node, "If");
        loops += node_is_any(layer_at(in, i)->node, "Loop Scan");
    }
    if (branches)
        TABLE_ROW(rows, "Branches",
                  phrase_format("%s; work is counted for one way through",
                                as_count_of(branches, "If node").text)
                      .text);
    if (loops)
        TABLE_ROW(
            rows, "Loops",
            phrase_format("%zu; one that the data ends counts for a single trip", loops).text);
}

static void add_work(text_table *rows, const inspection *in) {
    const tn_inspection *r = &in->result;
    if (!r->shapes_unknown) {
        phrase fewer =
            r->sparsity < NOTABLE_SHARE
                ? (phrase){""}
                : phrase_format(", %s without the zeros", as_count(r->effective_macs).text);
        TABLE_ROW(rows, "Mult-adds",
                  phrase_format("%s a sample%s", as_count(r->macs).text, fewer.text).text);
    } else if (r->call) {
        TABLE_ROW(rows, "Mult-adds",
                  phrase_format("%s %s%s", as_count(in->call_macs).text, r->call,
                                in->has_open_sizes ? "; --input-shape gives another size" : "")
                      .text);
    } else {
        TABLE_ROW(rows, "Mult-adds",
                  phrase_format("not known: %.140s%s", r->shapes_unknown,
                                r->unsupported_count ? "" : "; --input-shape gives them")
                      .text);
    }
    if (r->call)
        TABLE_ROW(rows, "Time",
                  phrase_format("about %s %s, as estimated for ONNX Runtime on one core",
                                as_time(r->seconds).text, r->call)
                      .text);
    if (r->call && *as_kinds(in, true).text)
        TABLE_ROW(rows, "", as_kinds(in, true).text);
    if (!r->shapes_unknown)
        TABLE_ROW(rows, "Memory",
                  phrase_format("%s to run and %s to train, at batch %s",
                                as_bytes(r->inference_bytes).text, as_bytes(r->training_bytes).text,
                                as_count(in->options.batch).text)
                      .text);
}

/* Blocks */

static double weight_of(const inspection *in, const tn_block *b) {
    return (double)b->bytes / fmax((double)in->bytes, 1) +
           (in->result.call ? b->seconds / in->result.seconds : 0);
}

/* Marks the blocks that get a row: all, or those with most of the bytes and the time. */
static void choose_rows(const inspection *in, bool *chosen) {
    const tn_inspection *r = &in->result;
    for (size_t row = 0; row < MIN(r->block_count, (size_t)MOST_BLOCK_ROWS); row++) {
        size_t best = r->block_count;
        for (size_t i = 0; i < r->block_count; i++)
            if (!chosen[i] && (best == r->block_count ||
                               weight_of(in, r->blocks[i]) > weight_of(in, r->blocks[best])))
                best = i;
        chosen[best] = true;
    }
}

static phrase as_bits(const tn_block *b) {
    phrase bits = b->fewest_bits == b->most_bits
                      ? phrase_format("%d", b->most_bits)
                      : phrase_format("%d to %d", b->fewest_bits, b->most_bits);
    if (!b->most_bits)
        return (phrase){""};
    if (b->block_size)
        return phrase_format("%s, blocks of %zu", bits.text, b->block_size);
    return b->has_dynamic_input ? phrase_format("%s, dynamic input", bits.text) : bits;
}

/* A long name begins with a wildcard, so that it is still a pattern. */
static phrase as_name(const char *name) {
    size_t length = strnlen(name, WIDEST_NAME + 1);
    if (length <= WIDEST_NAME)
        return phrase_format("%s", name);
    const char *tail = name + strlen(name) - (WIDEST_NAME - 1), *close = strchr(tail, '}');
    if (close && !memchr(tail, '{', (size_t)(close - tail)))
        tail = close + 1;
    while ((*tail & 0xC0) == 0x80)
        tail++;
    return phrase_format("*%s", tail);
}

static void add_block(text_table *rows, const inspection *in, const tn_block *b, bool with_bits) {
    bool with_zeros = in->result.sparsity >= NOTABLE_SHARE;
    TABLE_ROW(rows, as_name(b->name).text, b->op_type, b->layers ? as_count(b->layers).text : "",
              as_count(b->parameters).text, as_share((double)b->bytes, (double)in->bytes).text,
              as_share(b->seconds, in->result.seconds).text,
              with_zeros ? as_share((double)b->zeros, (double)b->weights).text : "",
              with_bits ? as_bits(b).text : "");
}

static void add_to(tn_block *sum, const tn_block *b) {
    sum->layers += b->layers;
    sum->parameters += b->parameters;
    sum->bytes += b->bytes;
    sum->seconds += b->seconds;
}

static tn_status add_blocks(text_buffer *page, const inspection *in) {
    const tn_inspection *r = &in->result;
    bool *chosen = mem_alloc(r->block_count, sizeof *chosen), with_bits = false;
    if (!chosen)
        return TN_ERROR_MEMORY;
    choose_rows(in, chosen);
    for (size_t i = 0; i < r->block_count; i++)
        with_bits |= r->blocks[i]->fewest_bits && r->blocks[i]->fewest_bits < 32;
    text_table rows = {"llrrrrrl"};
    TABLE_ROW(&rows, "Layers", "Operator", "Count", "Parameters", "Bytes", r->call ? "Time" : "",
              r->sparsity >= NOTABLE_SHARE ? "Zeros" : "", with_bits ? "Bits" : "");
    tn_block all = {0}, smaller = {"(smaller layers)", ""};
    for (size_t i = 0; i < r->block_count; i++) {
        add_to(&all, r->blocks[i]);
        if (chosen[i])
            add_block(&rows, in, r->blocks[i], with_bits);
        else
            add_to(&smaller, r->blocks[i]);
    }
    mem_free(chosen);
    if (smaller.layers)
        add_block(&rows, in, &smaller, false);
    tn_block rest = {
        "(all other nodes)", "", .parameters = r->parameters - MIN(all.parameters, r->parameters),
        .bytes = in->bytes - MIN(all.bytes, in->bytes), .seconds = r->seconds - all.seconds};
    add_block(&rows, in, &rest, false);
    buffer_add_gap(page);
    buffer_add_table(page, &rows);
    return TN_OK;
}

static tn_status write_page(text_buffer *page, const inspection *in) {
    const tn_inspection *r = &in->result;
    const tn_model *model = in->model;
    buffer_add_line(page, "%s.", r->description);
    buffer_add_gap(page);
    text_table facts = {"ll"};
    add_ports(&facts, "Input", model->inputs, model->graph->inputs.count);
    add_ports(&facts, "Output", model->outputs, model->graph->outputs.count);
    tn_status status = add_classes(&facts, model);
    add_size(&facts, in);
    add_control_flow(&facts, in);
    add_work(&facts, in);
    buffer_add_table(page, &facts);
    TRY(status);
    TRY(r->block_count ? add_blocks(page, in) : TN_OK);
    buffer_add_findings(
        page, "Unsupported, so passed through. Layers after them get only what needs no data:",
        r->unsupported, r->unsupported_count);
    buffer_add_layers(page, model, "Gets no gradient:", r->no_gradient, r->no_gradient_count);
    if (r->suggestion) {
        buffer_add_gap(page);
        buffer_add_line(page, "Try: %s", r->suggestion);
    }
    return page->failed ? FAIL(TN_ERROR_MEMORY, "out of memory for the overview") : TN_OK;
}

tn_status write_overview(inspection *in) {
    text_buffer page = {0};
    tn_status status = write_page(&page, in);
    in->result.summary = page.text;
    if (status == TN_OK)
        status = inspection_keep_text(in, &in->result.summary);
    free(page.text);
    return status;
}
