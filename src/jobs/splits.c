#include "jobs/splits.h"

#include "base/memory.h"
#include "data/batches.h"
#include "data/loader.h"
#include "data/sample_shape.h"
#include "graph/shape.h"

enum {
    USUAL_BATCH = 64,
    /* The input elements of a default batch: sixteen photos of 224 by 224. */
    BATCH_ELEMENTS = 16 * 3 * 224 * 224,
    /* Normalization needs as many for its statistics. */
    LEAST_BATCH = 8,
    /* Small data sets get a smaller batch, so that an epoch has enough steps. */
    ENOUGH_BATCHES = 32
};

bool job_can_measure(const tn_job *job) {
    const tn_job_options *o = &job->options;
    return o->data || o->validation || (o->training && !o->training->custom.is_stream);
}

tn_split fitted_split(const tn_job *job) {
    const tn_job_options *o = &job->options;
    if (o->training || split_size(job, TN_SPLIT_TRAIN) || !job_has_data(job))
        return TN_SPLIT_TRAIN;
    return has_validation(job) ? TN_SPLIT_VALIDATION : TN_SPLIT_TEST;
}

const char *split_word(tn_split split) {
    static const char *const words[] = {
        [TN_SPLIT_TRAIN] = "train", [TN_SPLIT_VALIDATION] = "validation", [TN_SPLIT_TEST] = "test"};
    return words[split];
}

tn_status hold_out(tn_job *job, double usual, uint64_t seed) {
    double share = job->options.held_out < 0 ? usual : job->options.held_out;
    if (share <= 0 || !job->options.data || job->options.validation)
        return TN_OK;
    return tn_dataset_cut_validation(&job->data, share, seed);
}

size_t affordable_batch(const tn_job *job, size_t most) {
    if (job->sole_batch)
        return job->sole_batch;
    tn_shape shape;
    bool has_sample = model_open_shape(job->model, job->options.input_shape, &shape);
    size_t batch = most, least = LEAST_BATCH;
    for (size_t i = 0; i < tn_model_input_count(job->model); i++) {
        const tn_port *port = tn_model_input(job->model, i);
        size_t fitting = 2 * (size_t)LEAST_BATCH;
        /* Each token of a text stands for a long vector, as does whatever leaves its size open. */
        bool is_tokens = port->dtype == TN_INT64 || port->dtype == TN_INT32;
        if (!is_tokens && (has_sample || !tn_port_is_open(port))) {
            size_t elements = tn_port_is_open(port)
                                  ? tn_shape_count(&shape)
                                  : (size_t)shape_product(&port->shape, 1, port->shape.rank);
            fitting = BATCH_ELEMENTS / MAX(elements, 1);
        }
        if (job->haste > 1) {
            fitting = MAX(fitting / job->haste, 1);
            least = MIN(least, fitting);
        }
        batch = MIN(batch, fitting);
    }
    return MAX(batch / least, 1) * least;
}

size_t training_batch(const tn_job *job) {
    size_t each = split_size(job, TN_SPLIT_TRAIN) / (size_t)job->context->ranks.count;
    return job->options.batch ? job->options.batch
                              : affordable_batch(job, MIN(each / ENOUGH_BATCHES, USUAL_BATCH));
}

tn_loader_options loading_for(const tn_job *job, tn_split split, tn_shape *shape) {
    const tn_job_options *o = &job->options;
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = split;
    options.shuffle = options.unpadded = true;
    options.trims_padding = job->trims_padding;
    options.without_labels = o->without_labels;
    options.drop_last = job->sole_batch > 1 && job->kind != JOB_EVALUATE;
    options.batch = affordable_batch(job, INFERENCE_BATCH);
    /* A training batch that is too large is the trainer's to refuse, as it knows one that fits. */
    if (o->batch)
        options.batch = job_only_runs(job) ? o->batch : MIN(o->batch, options.batch);
    if (o->input_shape && model_open_shape(job->model, o->input_shape, shape))
        options.input_shape = shape;
    return options;
}

tn_status job_load(tn_loader **out, tn_job *job, const tn_loader_options *options) {
    TRY(mem_reserve(&job->loaders, &job->loader_capacity, job->loader_count + 1,
                    sizeof *job->loaders));
    TRY(tn_loader_new(out, &job->data, job->model, options));
    job->loaders[job->loader_count++] = *out;
    return TN_OK;
}

tn_status job_load_samples(tn_loader **out, tn_job *job, tn_split split, size_t most_batch) {
    const tn_job_options *o = &job->options;
    if (!o->data || (split == TN_SPLIT_VALIDATION && o->validation)) {
        *out = o->validation && (split != TN_SPLIT_TRAIN || !o->training) ? o->validation
                                                                          : o->training;
        return TN_OK;
    }
    tn_shape shape;
    tn_loader_options options = loading_for(job, split, &shape);
    options.batch = MAX(MIN(affordable_batch(job, most_batch), most_batch), job->sole_batch);
    options.seed = o->seed;
    return job_load(out, job, &options);
}

tn_status job_load_for_training(tn_job *job, size_t batch) {
    const tn_job_options *o = &job->options;
    job->training = o->training;
    job->validation = o->validation;
    if (!o->data) {
        if (!o->training)
            return FAIL(TN_ERROR_ARGUMENT, "%s needs data to train on", job_name(job));
        job->batch = loader_options(o->training)->batch / (size_t)job->context->ranks.count;
        return TN_OK;
    }
    tn_shape shape;
    tn_loader_options options = loading_for(job, TN_SPLIT_VALIDATION, &shape);
    options.shuffle = options.unpadded = false;
    if (!o->validation && split_size(job, TN_SPLIT_VALIDATION))
        TRY(job_load(&job->validation, job, &options));
    options.split = TN_SPLIT_TRAIN;
    options.batch = job->batch = batch;
    options.shuffle = true;
    options.seed = o->seed;
    options.flip = o->flip;
    options.random_crop = o->random_crop;
    return job_load(&job->training, job, &options);
}

size_t skipped_count(const tn_job *job) {
    size_t of_split[SPLIT_COUNT] = {0}, total = 0;
    for (size_t i = 0; i < job->loader_count; i++) {
        size_t *most = &of_split[loader_options(job->loaders[i])->split];
        *most = MAX(*most, tn_loader_skipped_count(job->loaders[i]));
    }
    for (size_t split = 0; split < SPLIT_COUNT; split++)
        total += of_split[split];
    return total;
}
