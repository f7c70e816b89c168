#include "jobs/jobs.h"

#include <stdio.h>
#include <string.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "graph/shape.h"
#include "jobs/cut_model.h"
#include "support/token_fixtures.h"

struct workbench {
    const workshop *shop;
    path folder; /* The job's own. */
    tn_context *context;
    tn_model *model, *other;
    tn_dataset *dataset;
    tn_loader *training, *validation;
    tn_trainer *trainer;
    tn_lottery *lottery;
    tn_job *whole;
    bool warned_of_memory;
};

#define OPTIONS(type, name)                                                                        \
    type name;                                                                                     \
    type##_init(&(name), sizeof(name))

#define SHARED(w, name) (path_in((w)->shop->folder, name).text)
#define OWN(w, name) (path_in((w)->folder.text, name).text)

static const char *const EVERY_TENSOR[] = {"*"};

static tn_status load(workbench *w, const char *name) {
    return tn_model_load(&w->model, w->context, SHARED(w, name));
}

static tn_status save(workbench *w, const tn_save_options *options) {
    return tn_model_save(w->model, OWN(w, "net.onnx"), options);
}

static tn_status save_packed(workbench *w) {
    OPTIONS(tn_save_options, options);
    options.packed = true;
    return save(w, &options);
}

static tn_status open_data(workbench *w, const char *name) {
    TRY(tn_dataset_open(&w->dataset, w->context, SHARED(w, name), NULL));
    TRY(tn_dataset_cut_validation(w->dataset, 0.2, 0));
    OPTIONS(tn_loader_options, options);
    options.batch = 8;
    options.shuffle = true;
    TRY(tn_loader_new(&w->training, w->dataset, w->model, &options));
    options.split = TN_SPLIT_VALIDATION;
    TRY(tn_loader_new(&w->validation, w->dataset, w->model, &options));
    return tn_model_remember_names(w->model, w->training);
}

static tn_status load_with_data(workbench *w, const char *name) {
    TRY(load(w, name));
    return open_data(w, "data.npz");
}

static tn_status fit(workbench *w, const tn_prune_options *pruning) {
    OPTIONS(tn_trainer_options, options);
    options.steps = 3;
    TRY(tn_trainer_new(&w->trainer, w->model, &options));
    TRY(pruning ? tn_trainer_prune(w->trainer, pruning) : TN_OK);
    return tn_fit(w->trainer, w->training, NULL, NULL);
}

static tn_status predict(workbench *w, tn_loader *loader) {
    const tn_batch *inputs, *outputs;
    TRY(tn_loader_next(loader, &inputs));
    TRY(tn_model_run(w->model, inputs, &outputs));
    return tn_tensor_save_npy(tn_batch_tensor(outputs, 0), OWN(w, "outputs.npy"));
}

static tn_status make_network(workbench *w) {
    if (w->shop->network) {
        TRY(tn_model_load(&w->model, w->context, w->shop->network));
    } else {
        TRY(tn_model_new(&w->model, w->context, &SHAPE(3, 4, 4),
                         "conv:16:3,bn,relu,conv:16:3,bn,relu6,maxpool:2,flatten,dense:3", NULL));
        TRY(tn_model_cut(w->model, NULL));
        TRY(tn_model_add_layers(w->model, "dropout:0.1,dense:16:l2=1e-4,silu,dense:5,softmax",
                                NULL));
    }
    OPTIONS(tn_preprocess, preprocess);
    preprocess.scale = 0.5F;
    TRY(tn_model_set_preprocess(w->model, &preprocess));
    OPTIONS(tn_save_options, options);
    options.external_data = true;
    return save(w, &options);
}

static tn_status inspect(workbench *w) {
    TRY(load(w, "new/net.onnx"));
    tn_inspection *found;
    TRY(tn_inspection_new(&found, w->model, NULL));
    uint64_t figures[] = {found->macs, found->layer_count, found->training_kernel_count};
    tn_inspection_free(found);
    tn_selection *selection;
    TRY(tn_selection_new(&selection, w->model, NULL));
    tn_selection_free(selection);
    tn_channel_groups *groups;
    TRY(tn_channel_groups_new(&groups, w->model, NULL));
    tn_channel_groups_free(groups);
    return atomic_file_put(OWN(w, "figures"), figures, sizeof figures);
}

static tn_status train(workbench *w) {
    TRY(load_with_data(w, "new/net.onnx"));
    TRY(tn_model_clone(&w->other, w->model));
    OPTIONS(tn_loss_options, loss);
    loss.teacher = w->other;
    path logs = path_in(w->shop->folder, "logs");
    OPTIONS(tn_trainer_options, training);
    training.loss = &loss;
    training.log_dir = logs.text;
    training.log_gradients = true;
    TRY(tn_trainer_new(&w->trainer, w->model, &training));
    OPTIONS(tn_fit_options, options);
    options.steps = 2;
    options.validation = w->validation;
    options.restore_best = true;
    TRY(tn_fit(w->trainer, w->training, &options, NULL));
    return save(w, NULL);
}

static tn_status fit_pruning(workbench *w) {
    TRY(load_with_data(w, "train/net.onnx"));
    OPTIONS(tn_prune_options, options);
    options.sparsity = 0.9;
    options.scope = TN_PRUNE_GLOBAL;
    options.include = EVERY_TENSOR;
    options.include_count = 1;
    return fit(w, &options);
}

static tn_status prune(workbench *w) {
    TRY(fit_pruning(w));
    TRY(tn_checkpoint_save(w->trainer, w->training, OWN(w, "checkpoint")));
    TRY(tn_checkpoint_load(w->trainer, w->training, OWN(w, "checkpoint")));
    return save_packed(w);
}

static tn_status prune_patterns(workbench *w) {
    TRY(load(w, "train/net.onnx"));
    OPTIONS(tn_prune_options, options);
    options.pattern = TN_PRUNE_N_OF_M;
    TRY(tn_model_prune(w->model, &options));
    options.pattern = TN_PRUNE_BLOCKS;
    options.sparsity = 0.8;
    TRY(tn_model_prune(w->model, &options));
    return save(w, NULL);
}

static tn_status remove_channels(workbench *w) {
    TRY(load_with_data(w, "train/net.onnx"));
    OPTIONS(tn_prune_options, options);
    options.pattern = TN_PRUNE_CHANNELS;
    options.schedule = TN_PRUNE_CONSTANT;
    options.channel_multiple = 4;
    options.calibration = w->validation;
    TRY(fit(w, &options));
    return save(w, NULL);
}

static tn_status cluster(workbench *w) {
    TRY(load_with_data(w, "prune/net.onnx"));
    OPTIONS(tn_cluster_options, options);
    options.clusters = 4;
    TRY(tn_model_cluster(w->model, &options));
    TRY(fit(w, NULL));
    TRY(tn_checkpoint_save(w->trainer, NULL, OWN(w, "checkpoint")));
    TRY(tn_checkpoint_load(w->trainer, NULL, OWN(w, "checkpoint")));
    return save_packed(w);
}

/* The search for ranges, which is the default, takes long and allocates nothing. */
static tn_status quantize_with(workbench *w, tn_quantize_options options) {
    OPTIONS(tn_calibration_options, calibration);
    calibration.scheme = TN_SCHEME_PERCENTILE;
    options.calibration = &calibration;
    return tn_model_quantize(w->model, w->validation, &options);
}

static tn_status quantize_clusters(workbench *w) {
    TRY(load_with_data(w, "cluster/net.onnx"));
    OPTIONS(tn_quantize_options, options);
    TRY(quantize_with(w, options));
    return save(w, NULL);
}

static tn_status quantize(workbench *w) {
    TRY(load_with_data(w, "patterns/net.onnx"));
    OPTIONS(tn_quantize_options, options);
    TRY(quantize_with(w, options));
    tn_quantization *found;
    TRY(tn_quantization_new(&found, w->model));
    tn_quantization_free(found);
    TRY(tn_model_save_encodings(w->model, OWN(w, "encodings")));
    return save(w, NULL);
}

static tn_status run_integers(workbench *w) {
    TRY(load_with_data(w, "quantize/net.onnx"));
    TRY(predict(w, w->validation));
    return save_packed(w);
}

static tn_status apply_encodings(workbench *w) {
    TRY(load(w, "patterns/net.onnx"));
    path encodings = path_in(w->shop->folder, "quantize/encodings");
    OPTIONS(tn_quantize_options, options);
    options.load_encodings = encodings.text;
    TRY(tn_model_quantize(w->model, NULL, &options));
    return save(w, NULL);
}

static tn_status learn_ranges(workbench *w) {
    TRY(load_with_data(w, "train/net.onnx"));
    path configuration = path_in(w->shop->folder, "aimet.json");
    OPTIONS(tn_quantize_options, options);
    options.config = configuration.text;
    options.weight_bits = 4;
    options.learn_ranges = true;
    TRY(quantize_with(w, options));
    TRY(fit(w, NULL));
    OPTIONS(tn_save_options, saving);
    saving.simulation = true;
    TRY(save(w, &saving));
    return tn_model_load(&w->other, w->context, OWN(w, "net.onnx"));
}

static tn_status refine(workbench *w) {
    TRY(load_with_data(w, "train/net.onnx"));
    OPTIONS(tn_refine_options, options);
    options.iterations = 2;
    TRY(tn_model_equalize(w->model, w->validation, &options, NULL));
    OPTIONS(tn_quantize_options, quantizing);
    TRY(quantize_with(w, quantizing));
    TRY(tn_model_correct_biases(w->model, w->validation, &options, NULL));
    TRY(tn_model_adaround(w->model, w->validation, &options, NULL));
    return save(w, NULL);
}

static tn_status measure_sensitivity(workbench *w) {
    TRY(load_with_data(w, "quantize/net.onnx"));
    tn_sensitivity *found;
    TRY(tn_sensitivity_new(&found, w->model, w->validation, NULL));
    double sqnr = found->all->sqnr;
    tn_sensitivity_free(found);
    return atomic_file_put(OWN(w, "figures"), &sqnr, sizeof sqnr);
}

static tn_status play_lottery(workbench *w) {
    TRY(load_with_data(w, "new/net.onnx"));
    TRY(tn_lottery_new(&w->lottery, w->model, NULL));
    path rounds = path_in(w->shop->folder, "rounds");
    OPTIONS(tn_fit_options, fitting);
    fitting.steps = 1;
    fitting.overwrite = true;
    OPTIONS(tn_round_options, options);
    options.fit = &fitting;
    options.folder = rounds.text;
    const tn_round *round;
    TRY(tn_lottery_next(w->lottery, w->training, &options, &round));
    options.folder = NULL;
    TRY(tn_lottery_next(w->lottery, w->training, &options, &round));
    TRY(tn_lottery_control(w->lottery, TN_CONTROL_RANDOM_MASK, w->training, &options, &round));
    return tn_model_save(round->model, OWN(w, "net.onnx"), NULL);
}

static tn_status compress(workbench *w) {
    TRY(tn_model_new(&w->model, w->context, &SHAPE(3, 4, 4), "flatten,dense:24,relu,dense:5",
                     NULL));
    TRY(open_data(w, "data.npz"));
    OPTIONS(tn_compress_options, options);
    options.max_drop = 50;
    options.effort = 1e-6;
    TRY(tn_compress(&w->other, w->model, w->training, w->validation, &options, NULL));
    if (w->warned_of_memory) /* The search then ends early, with the best model so far. */
        return FAIL(TN_ERROR_MEMORY, "out of memory");
    return tn_model_save(w->other, OWN(w, "net.onnx"), NULL);
}

static tn_status read_photos(workbench *w) {
    TRY(tn_model_new(&w->model, w->context, &SHAPE(3, 4, 4), "flatten,dense:2", NULL));
    TRY(open_data(w, "pictures"));
    const tn_batch *inputs;
    TRY(tn_loader_next(w->validation, &inputs));
    TRY(predict(w, w->training));
    return save(w, NULL);
}

static tn_status read_table(workbench *w) {
    TRY(tn_model_new(&w->model, w->context, &SHAPE(2), "dense:3", NULL));
    TRY(open_data(w, "table.csv"));
    TRY(predict(w, w->training));
    return save(w, NULL);
}

static tn_status read_inputs(workbench *w) {
    TRY(load(w, "cluster/net.onnx"));
    path arrays = path_in(w->shop->folder, "x.npy");
    TRY(tn_dataset_open_unlabelled(&w->dataset, w->context, &(const char *){arrays.text}, 1, NULL));
    OPTIONS(tn_loader_options, options);
    options.split = TN_SPLIT_TEST;
    TRY(tn_loader_new(&w->validation, w->dataset, w->model, &options));
    return predict(w, w->validation);
}

/* `options` points into the rest. */
typedef struct whole_job {
    tn_job_options options;
    tn_fit_options fit;
    path output;
} whole_job;

static tn_status prepare_whole(whole_job *j, workbench *w, const char *data) {
    TRY(tn_dataset_open(&w->dataset, w->context, SHARED(w, data), NULL));
    tn_job_options_init(&j->options, sizeof j->options);
    tn_fit_options_init(&j->fit, sizeof j->fit);
    j->fit.steps = 2;
    j->output = path_in(w->folder.text, "net.onnx");
    j->options.data = w->dataset;
    j->options.fit = &j->fit;
    j->options.output = j->output.text;
    return TN_OK;
}

static tn_status new_small_network(workbench *w) {
    return tn_model_new(&w->model, w->context, &SHAPE(3, 4, 4), "flatten,dense:24,relu,dense:5",
                        NULL);
}

static tn_status whole_prune(workbench *w) {
    whole_job j;
    TRY(new_small_network(w));
    TRY(prepare_whole(&j, w, "data.npz"));
    j.options.held_out = 0.2;
    TRY(tn_job_prune(&w->whole, w->model, NULL, &j.options));
    return tn_job_write_report(w->whole, SHARED(w, "report.html"), "thinnet");
}

static tn_status whole_quantize(workbench *w) {
    whole_job j;
    TRY(load(w, "whole-prune/net.onnx"));
    TRY(prepare_whole(&j, w, "data.npz"));
    j.options.without_training = j.options.without_labels = true;
    j.options.metric = TN_METRIC_SNR;
    OPTIONS(tn_calibration_options, calibration);
    calibration.scheme = TN_SCHEME_PERCENTILE;
    OPTIONS(tn_quantize_options, quantizers);
    quantizers.calibration = &calibration;
    OPTIONS(tn_quantize_method, method);
    method.quantizers = &quantizers;
    method.max_drop = 0.001;
    return tn_job_quantize(&w->whole, w->model, &method, &j.options);
}

static tn_status pass_through(workbench *w) {
    whole_job j;
    TRY(new_model_to_cut(&w->model, w->context));
    TRY(prepare_whole(&j, w, "data.npz"));
    j.options.without_training = true;
    OPTIONS(tn_preprocess, preprocess);
    preprocess.scale = 0.5F;
    TRY(tn_model_set_preprocess(w->model, &preprocess));
    return tn_job_quantize(&w->whole, w->model, NULL, &j.options);
}

static tn_status whole_table(workbench *w) {
    whole_job j;
    TRY(tn_model_new(&w->model, w->context, &SHAPE(2), "dense:3", NULL));
    TRY(prepare_whole(&j, w, "table.csv"));
    return tn_job_train(&w->whole, w->model, &j.options);
}

static tn_status open_text(workbench *w, const char *name, int64_t scores) {
    path file = path_in(w->shop->folder, name);
    TRY(new_token_model(&w->model, w->context, scores));
    tn_dataset_options options = text_fixture_options(w->model, file.text);
    return tn_dataset_open(&w->dataset, w->context, file.text, &options);
}

static tn_status read_text(workbench *w) {
    TRY(open_text(w, "texts.tsv", FIXTURE_VOCABULARY));
    TRY(tn_loader_new(&w->training, w->dataset, w->model, NULL));
    return predict(w, w->training);
}

static tn_status whole_tokens(workbench *w) {
    TRY(open_text(w, "tokens.jsonl", FIXTURE_VOCABULARY));
    OPTIONS(tn_job_options, options);
    options.data = w->dataset;
    TRY(tn_job_evaluate(&w->whole, w->model, &options));
    const char *summary = tn_job_get_result(w->whole)->summary;
    return atomic_file_put(OWN(w, "summary.txt"), summary, strlen(summary));
}

static tn_status quantize_tokens(workbench *w) {
    TRY(open_text(w, "tokens.jsonl", FIXTURE_VOCABULARY));
    path file = path_in(w->shop->folder, "quantize-tokens/net.onnx");
    OPTIONS(tn_job_options, options);
    options.data = w->dataset;
    options.output = file.text;
    OPTIONS(tn_quantize_method, method);
    method.max_drop = 1e-3;
    return tn_job_quantize(&w->whole, w->model, &method, &options);
}

static tn_status whole_lottery(workbench *w) {
    whole_job j;
    TRY(new_small_network(w));
    TRY(prepare_whole(&j, w, "data.npz"));
    path rounds = path_in(w->shop->folder, "whole-rounds");
    j.options.output = rounds.text;
    j.fit.overwrite = true;
    TRY(tn_job_lottery(&w->whole, w->model, NULL, &j.options));
    return tn_model_save(tn_job_get_result(w->whole)->model, j.output.text, NULL);
}

static tn_status hang(workbench *w, const char *tensor, tn_quantizer q) {
    q.size = sizeof q;
    q.enabled = true;
    q.range = q.range ? q.range : TN_RANGE_TRACKED;
    return tn_model_set_quantizer(w->model, tensor, &q);
}

static tn_status save_and_read(workbench *w, const char *name, bool simulation) {
    OPTIONS(tn_save_options, options);
    options.simulation = simulation;
    TRY(tn_model_save(w->model, OWN(w, name), &options));
    tn_model_free(w->other);
    return tn_model_load(&w->other, w->context, OWN(w, name));
}

/* A table in blocks, before a layer with blocks, then with channels, then with a dynamic input. */
static tn_status write_layer_forms(workbench *w) {
    TRY(new_token_model(&w->model, w->context, FIXTURE_VOCABULARY));
    tn_quantizer blocks = {.bits = 4, .channels = 2 * FIXTURE_VOCABULARY, .block_size = 2};
    tn_quantizer columns = {.bits = 4, .channels = FIXTURE_VOCABULARY, .axis = 1};
    TRY(hang(w, "head", blocks));
    blocks.axis = 1;
    TRY(hang(w, "table", blocks));
    TRY(save_and_read(w, "blocks.onnx", false));
    TRY(hang(w, "head", columns));
    TRY(save_and_read(w, "channels.onnx", false));
    TRY(hang(w, "rows", (tn_quantizer){.bits = 8, .range = TN_RANGE_DYNAMIC, .channels = 1}));
    TRY(save_and_read(w, "simulation.onnx", true));
    return save_and_read(w, "dynamic.onnx", false);
}

const job JOBS[] = {{"new", make_network},
                    {"inspect", inspect},
                    {"train", train},
                    {"prune", prune},
                    {"patterns", prune_patterns},
                    {"channels", remove_channels},
                    {"cluster", cluster},
                    {"quantize-clusters", quantize_clusters},
                    {"quantize", quantize},
                    {"integers", run_integers},
                    {"layer-forms", write_layer_forms},
                    {"encodings", apply_encodings},
                    {"ranges", learn_ranges},
                    {"refine", refine},
                    {"sensitivity", measure_sensitivity},
                    {"lottery", play_lottery},
                    {"compress", compress},
                    {"photos", read_photos},
                    {"table", read_table},
                    {"inputs", read_inputs},
                    {"whole-prune", whole_prune},
                    {"whole-quantize", whole_quantize},
                    {"pass-through", pass_through},
                    {"whole-table", whole_table},
                    {"text", read_text},
                    {"whole-tokens", whole_tokens},
                    {"quantize-tokens", quantize_tokens},
                    {"whole-lottery", whole_lottery},
                    {NULL, NULL}};

static void heed(tn_log_level level, const char *message, void *payload) {
    workbench *w = payload;
    w->warned_of_memory |= level == TN_LOG_WARNING && strstr(message, "memory");
}

/* Whoever catches an error may well go on with the model. That may fail, but must not crash. */
static void use_after_failure(workbench *w) {
    char message[ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", tn_last_error());
    (void)tn_model_save(w->model, "/dev/null", NULL);
    const tn_batch *batch, *outputs;
    if (w->training && tn_loader_next(w->training, &batch) == TN_OK)
        (void)(w->trainer ? tn_trainer_step(w->trainer, batch, NULL)
                          : tn_model_run(w->model, batch, &outputs));
    error_write("%s", message);
}

tn_status workshop_run(const workshop *shop, const job *j, tn_context *context) {
    workbench w = {shop, path_in(shop->folder, j->name), context};
    OPTIONS(tn_context_options, options);
    options.threads = 1;
    options.log = heed;
    options.log_payload = &w;
    TRY(context ? TN_OK : tn_context_new(&w.context, &options));
    tn_status status = j->run(&w);
    if (status != TN_OK && w.model)
        use_after_failure(&w);
    tn_job_free(w.whole);
    tn_lottery_free(w.lottery);
    tn_trainer_free(w.trainer);
    tn_loader_free(w.validation);
    tn_loader_free(w.training);
    tn_dataset_free(w.dataset);
    tn_model_free(w.other);
    tn_model_free(w.model);
    if (!context)
        tn_context_free(w.context);
    return status;
}
