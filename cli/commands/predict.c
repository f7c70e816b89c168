/* `thinnet predict`: runs a model on files, and prints or saves its outputs. */
#include "results/predictions.h"
#include "session/data_options.h"
#include "session/interrupt.h"
#include "system/memory.h"
#include "terminal/print.h"
#include "terminal/progress.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ROWS_BESIDE_FILE = 20
};

typedef struct prediction {
    tn_model *model;
    tn_loader *loader;
    const char *path;           /* Of -o, or NULL. */
    bool runs_singly;           /* Some output of a batch had no row for each sample. */
    size_t count;               /* Samples so far. */
    tn_batch *inputs, *outputs; /* Views of the last run's, with a row for each sample. */
    tn_batch *kept;             /* Every sample's outputs for the file, with their elements. */
    listing list;
} prediction;

static const char *main_output(const prediction *p) {
    return tn_model_output(p->model, tn_model_main_output(p->model))->name;
}

static bool writes_archive(const prediction *p) {
    return text_ends_with(p->path, ".npz");
}

static size_t row_bytes(const tn_tensor *tensor) {
    return tn_shape_count(&tensor->shape) / (size_t)tensor->shape.dims[0] *
           tn_dtype_size(tensor->dtype);
}

/* In the file, where a table's incomplete rows keep their places. */
static size_t most_rows(const prediction *p) {
    size_t gaps;
    tn_loader_incomplete_rows(p->loader, &gaps);
    return tn_loader_sample_count(p->loader) + gaps;
}

/* Copies a tensor into one that is at least as long on each axis from `axis` on. */
static void copy_into(char *to, const tn_shape *room, const char *from, const tn_shape *shape,
                      int axis, size_t element_bytes) {
    size_t to_step = element_bytes, from_step = element_bytes;
    for (int inner = axis + 1; inner < shape->rank; inner++) {
        to_step *= (size_t)room->dims[inner];
        from_step *= (size_t)shape->dims[inner];
    }
    size_t count = (size_t)shape->dims[axis];
    if (to_step == from_step)
        memcpy(to, from, count * from_step);
    for (size_t i = 0; to_step != from_step && i < count; i++)
        copy_into(to + i * to_step, room, from + i * from_step, shape, axis + 1, element_bytes);
}

/* The rows of shorter sequences and smaller samples end in zeros. */
static outcome lengthen(prediction *p, const char *name, const tn_shape *needed) {
    tn_tensor kept = *tn_batch_get(p->kept, name), longer = kept;
    for (int axis = 1; axis < kept.shape.rank; axis++)
        longer.shape.dims[axis] = MAX(kept.shape.dims[axis], needed->dims[axis]);
    if (memcmp(longer.shape.dims, kept.shape.dims, sizeof kept.shape.dims) == 0)
        return DONE;
    longer.data = allocate(most_rows(p), MAX(row_bytes(&longer), 1));
    copy_into(longer.data, &longer.shape, kept.data, &kept.shape, 0, tn_dtype_size(kept.dtype));
    free(kept.data);
    return outcome_of(tn_batch_set(p->kept, name, &longer));
}

/* Makes room for every sample's output at the first batch. A lone sample's keeps its own shape. */
static outcome keep(prediction *p, const char *name, const tn_shape *own_shape) {
    const tn_tensor *part = tn_batch_get(p->outputs, name);
    const tn_tensor *earlier = tn_batch_get(p->kept, name);
    bool pads = tn_loader_has_unequal_sizes(p->loader);
    if (pads && earlier && earlier->shape.rank == part->shape.rank)
        TRY(lengthen(p, name, &part->shape));
    tn_tensor all = earlier ? *earlier : *part;
    size_t sample_axes = (size_t)all.shape.rank - 1;
    if (part->shape.rank != all.shape.rank ||
        (!pads &&
         memcmp(all.shape.dims + 1, part->shape.dims + 1, sample_axes * sizeof(int64_t)) != 0))
        return FAIL("-o %s: the output \"%s\" is %s and then %s, and an array's rows must be "
                    "alike; --json without -o prints rows of any size",
                    p->path, name, as_shape(&all.shape).text, as_shape(&part->shape).text);
    size_t rows = (size_t)part->shape.dims[0], bytes = row_bytes(&all);
    if (!earlier)
        all.data = allocate(most_rows(p), MAX(bytes, 1));
    if (bytes)
        copy_into((char *)all.data + p->count * bytes, &all.shape, part->data, &part->shape, 0,
                  tn_dtype_size(all.dtype));
    all.shape.dims[0] = (int64_t)(p->count + rows);
    if (most_rows(p) == 1)
        all.shape = *own_shape;
    tn_status status = tn_batch_set(p->kept, name, &all);
    if (status != TN_OK && !earlier)
        free(all.data);
    return outcome_of(status);
}

static bool has_rows(const tn_tensor *tensor, size_t rows) {
    return tensor->shape.rank > 0 && (size_t)tensor->shape.dims[0] == rows;
}

/* An axis that the file fixes while it leaves the batch open can equal the batch only by chance. */
static bool all_have_rows(const tn_model *model, const tn_batch *outputs, size_t rows) {
    const tn_shape *input = &tn_model_input(model, 0)->shape;
    bool batch_is_open = input->rank > 0 && input->dims[0] < 0;
    for (size_t i = 0; i < tn_model_output_count(model); i++) {
        const tn_port *port = tn_model_output(model, i);
        const tn_tensor *output = tn_batch_get(outputs, port->name);
        bool is_fixed =
            port->shape.rank == output->shape.rank && port->shape.dims[0] == (int64_t)rows;
        if (!has_rows(output, rows) || (batch_is_open && is_fixed))
            return false;
    }
    return true;
}

/* An output of one sample is that sample's row, whatever its shape. */
static outcome view_as_rows(prediction *p, const char *name, tn_tensor output, size_t rows) {
    tn_shape *shape = &output.shape;
    if (!has_rows(&output, rows)) {
        if (shape->rank == TN_MAX_RANK)
            return FAIL("the output \"%s\" has %d axes, which leaves none for the samples", name,
                        TN_MAX_RANK);
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
        shape->dims[0] = 1;
    }
    return outcome_of(tn_batch_set(p->outputs, name, &output));
}

/* `outputs` are those of `rows` samples of the loader's batch, from `first` on. */
static outcome record(prediction *p, const tn_batch *outputs, size_t first, size_t rows) {
    for (size_t i = 0; i < tn_batch_tensor_count(outputs); i++) {
        const char *name = tn_batch_name(outputs, i);
        TRY(view_as_rows(p, name, *tn_batch_tensor(outputs, i), rows));
        if (p->path && (writes_archive(p) || strcmp(name, main_output(p)) == 0))
            TRY(keep(p, name, &tn_batch_tensor(outputs, i)->shape));
    }
    listing_add(&p->list, p->outputs, p->loader, first, rows);
    p->count += rows;
    return DONE;
}

static outcome run_sample(prediction *p, const tn_batch *inputs, size_t row, size_t rows) {
    for (size_t i = 0; i < tn_batch_tensor_count(inputs); i++) {
        tn_tensor one = *tn_batch_tensor(inputs, i);
        if (one.shape.rank > 0 && (size_t)one.shape.dims[0] == rows) { /* Else all share it. */
            one.data = (char *)one.data + row * row_bytes(&one);
            one.shape.dims[0] = 1;
        }
        CHECK(tn_batch_set(p->inputs, tn_batch_name(inputs, i), &one));
    }
    const tn_batch *outputs;
    CHECK(tn_model_run(p->model, p->inputs, &outputs));
    return record(p, outputs, row, 1);
}

static outcome run_batch(prediction *p, const tn_batch *inputs) {
    size_t rows = 0;
    while (tn_loader_source(p->loader, rows, NULL))
        rows++;
    if (rows > 1 && !p->runs_singly) {
        const tn_batch *outputs;
        CHECK(tn_model_run(p->model, inputs, &outputs));
        if (all_have_rows(p->model, outputs, rows))
            return record(p, outputs, 0, rows);
        p->runs_singly = true;
    }
    for (size_t row = 0; row < rows; row++)
        TRY(run_sample(p, inputs, row, rows));
    return DONE;
}

static outcome run_all(prediction *p) {
    progress bar = progress_start(tn_loader_sample_count(p->loader));
    /* A bar would be drawn into the line that JSON has left open. */
    bool shows_bar = p->list.form != LISTING_JSON || !isatty(STDOUT_FILENO);
    const tn_batch *inputs;
    for (tn_status status; (status = tn_loader_next(p->loader, &inputs)) != TN_END;) {
        CHECK(status);
        TRY(run_batch(p, inputs));
        if (!p->path)
            interrupt_leave_if_unread();
        if (shows_bar && progress_is_due(&bar))
            progress_show(&bar, p->count, "predicting", "");
    }
    progress_finish();
    return p->count ? DONE : FAIL("none of the inputs could be read");
}

/* Moves the rows apart, from the last. With every bit set, a float is NaN and an integer -1. */
static outcome insert_gaps(const prediction *p, const char *name) {
    size_t count, end = p->count;
    const size_t *gaps = tn_loader_incomplete_rows(p->loader, &count);
    if (!count)
        return DONE;
    tn_tensor all = *tn_batch_get(p->kept, name);
    size_t bytes = row_bytes(&all);
    for (size_t i = count; i-- > 0;) {
        size_t start = MIN(gaps[i] - i, end);
        char *rows = (char *)all.data + start * bytes, *gap = rows + i * bytes;
        memmove(gap + bytes, rows, (end - start) * bytes);
        memset(gap, all.dtype == TN_BOOL ? 1 : 0xff, bytes);
        end = start;
    }
    all.shape.dims[0] += (int64_t)count;
    return outcome_of(tn_batch_set(p->kept, name, &all));
}

static outcome write_outputs(const prediction *p) {
    for (size_t i = 0; i < tn_batch_tensor_count(p->kept); i++)
        TRY(insert_gaps(p, tn_batch_name(p->kept, i)));
    interrupt_hold();
    tn_status status = writes_archive(p) ? tn_batch_save_npz(p->kept, p->path)
                                         : tn_tensor_save_npy(tn_batch_tensor(p->kept, 0), p->path);
    interrupt_release(status == TN_OK);
    return outcome_of(status);
}

static void print_written(const prediction *p) {
    phrase shape = as_shape(&tn_batch_get(p->kept, main_output(p))->shape);
    if (writes_archive(p) || tn_model_output_count(p->model) == 1)
        print_line("Wrote %s: %s.", p->path, shape.text);
    else
        print_line("Wrote %s: %s, the output \"%s\". An .npz would hold the others too.", p->path,
                   shape.text, main_output(p));
}

static listing start_listing(const prediction *p, const command_line *c) {
    bool is_short = tn_loader_sample_count(p->loader) <= MOST_ROWS_BESIDE_FILE;
    listing_form form = given(c, FLAG_JSON)                          ? LISTING_JSON
                        : !p->path || is_short || given(c, FLAG_TOP) ? LISTING_TABLE
                                                                     : LISTING_NONE;
    return (listing){form, p->model, tn_loader_classes(p->loader), integer_or(c, FLAG_TOP, 1),
                     .with_outputs = !p->path};
}

static outcome predict(prediction *p, const session *s) {
    CHECK(tn_batch_new(&p->inputs));
    CHECK(tn_batch_new(&p->outputs));
    CHECK(tn_batch_new(&p->kept));
    p->list = start_listing(p, s->arguments);
    TRY(run_all(p));
    if (p->path)
        TRY(write_outputs(p));
    listing_finish(&p->list, tn_loader_skipped_count(p->loader), p->path);
    if (p->path && p->list.form != LISTING_JSON)
        print_written(p);
    if (tn_loader_skipped_count(p->loader) && !tn_loader_incomplete_rows(p->loader, NULL))
        console_warning("skipped %s that could not be read",
                        as_count_of(tn_loader_skipped_count(p->loader), "photo").text);
    if (given(s->arguments, FLAG_TOP) && !p->list.order.class_count)
        console_warning("--top has no effect: the output \"%s\" is not one of classes",
                        main_output(p));
    return DONE;
}

static void release(prediction *p) {
    for (size_t i = 0; p->kept && i < tn_batch_tensor_count(p->kept); i++)
        free(tn_batch_tensor(p->kept, i)->data);
    tn_batch_free(p->kept);
    tn_batch_free(p->outputs);
    tn_batch_free(p->inputs);
    listing_free(&p->list);
}

static outcome check_output_name(const char *path) {
    bool has_extension = path && strchr(basename(path), '.');
    if (has_extension && !text_ends_with(path, ".npy") && !text_ends_with(path, ".npz"))
        return REFUSE("-o %s: predict writes .npy or .npz; --json prints the same as text", path);
    return DONE;
}

static outcome run(session *s) {
    const command_line *c = s->arguments;
    TRY(check_output_name(text_or_null(c, FLAG_OUTPUT)));
    TRY(session_load_runnable_model(s, c->operands[0]));
    tn_dataset_options columns = data_options(s);
    CHECK(tn_dataset_open_unlabelled(&s->dataset, s->context, c->operands + 1, c->operand_count - 1,
                                     &columns));
    tn_job_options options;
    tn_job_options_init(&options, sizeof options);
    options.batch = integer_or(c, FLAG_BATCH, 0);
    options.input_shape = shape_or_null(c, FLAG_INPUT_SHAPE);
    CHECK(tn_loader_new_for_inference(&s->loader, s->dataset, s->model, &options));

    prediction p = {s->model, s->loader, text_or_null(c, FLAG_OUTPUT)};
    outcome result = predict(&p, s);
    release(&p);
    return result;
}

const command command_predict = {
    .name = "predict",
    .bit = PREDICT,
    .usage = "MODEL INPUT... [-o OUT.npy]",
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .summary = "Run a model on images, tables, text, or .npy or .npz arrays",
    .example = "flowers.onnx rose.jpg tulip.png --top 3",
    .run = run,
};
