#include "jobs/gain.h"

#include "jobs/speed.h"
#include "text/table.h"

/* Less is lost in the noise of a timing, or is a matter of names and metadata. */
static const double LEAST_FACTOR = 1.05;
/* Below this share of zeros the dense kernels are the faster ones. */
static const double USEFUL_SPARSITY = 0.4;

static double ratio(uint64_t before, uint64_t after) {
    return before && after ? (double)before / (double)after : 1;
}

static bool has_integer_layers(const tn_inspection *structure) {
    bool weights = false, results = false;
    for (size_t i = 0; structure && i < structure->layer_count; i++) {
        const tn_layer_info *layer = structure->layers[i];
        weights |= layer->weight_bits > 0 && layer->weight_bits <= 8;
        results |= layer->output_bits > 0 && layer->output_bits <= 8;
    }
    return weights && results;
}

static phrase in_any_runtime(const tn_inspection *before, const tn_inspection *after) {
    double fewer = before && after ? ratio(before->macs, after->macs) : 1;
    if (before && after && !before->macs)
        fewer = ratio(before->parameters, after->parameters);
    const char *what = before && before->macs ? "multiply-adds" : "parameters";
    bool integers = has_integer_layers(after) && !has_integer_layers(before);
    if (fewer >= LEAST_FACTOR)
        return phrase_format("%s fewer %s%s", as_factor(fewer).text, what,
                             integers ? ", in integers where it has such kernels" : "");
    if (integers)
        return phrase_format("integer arithmetic, where it has such kernels");
    double lighter = before && after ? ratio(before->parameters, after->parameters) : 1;
    if (lighter >= LEAST_FACTOR)
        return phrase_format("%s fewer parameters, but about as many multiply-adds",
                             as_factor(lighter).text);
    return phrase_format("none: the layers are as large as they were");
}

static phrase in_file_size(const tn_job *job, const figures *before, const figures *after) {
    double smaller = ratio(before->bytes, after->bytes);
    bool has_repeats = job->kind == JOB_CLUSTER || after->sparsity >= USEFUL_SPARSITY;
    bool could_pack = has_repeats && job->kind != JOB_COMPRESS && !job->save.packed;
    if (!before->bytes || !after->bytes)
        return phrase_format("not known, as %s is in no file",
                             after->bytes ? "the original" : "it");
    if (smaller >= LEAST_FACTOR)
        return phrase_format("%s smaller%s", as_factor(smaller).text,
                             could_pack ? ", and more with --packed" : "");
    if (job->save.simulation)
        return phrase_format("none, as --simulation keeps the weights as floats");
    if (1 / smaller >= LEAST_FACTOR)
        return phrase_format("none: it is %s as large%s", as_factor(1 / smaller).text,
                             could_pack ? " without --packed" : "");
    return phrase_format(could_pack ? "only with --packed, or in an archive" : "none");
}

static phrase in_thinnet(const milestone *after) {
    const tn_inspection *structure = after->structure;
    double skipped = after->figures.sparsity;
    if (structure && structure->macs)
        skipped = 1 - (double)structure->effective_macs / (double)structure->macs;
    if (skipped < USEFUL_SPARSITY)
        return phrase_format("nothing more");
    return phrase_format("it can skip the %.0f%% of multiply-adds that are by zero", 100 * skipped);
}

void gain_describe(const tn_job *job, gain gains[GAIN_PLACES]) {
    const milestone *before = &job->history.before, *after = &job->history.after;
    gains[0] = (gain){"In any runtime", in_any_runtime(before->structure, after->structure)};
    gains[1] = (gain){"In ONNX Runtime", speed_describe(job)};
    gains[2] = (gain){"In file size", in_file_size(job, &before->figures, &after->figures)};
    gains[3] = (gain){"Only in thinnet", in_thinnet(after)};
}

void summary_add_gains(tn_job *job) {
    gain gains[GAIN_PLACES];
    gain_describe(job, gains);
    text_table rows = {"ll"};
    for (size_t i = 0; i < GAIN_PLACES; i++)
        TABLE_ROW(&rows, phrase_format("  %s", gains[i].place).text, gains[i].what.text);
    buffer_add_gap(&job->summary);
    buffer_add_line(&job->summary, "Where the gain shows:");
    buffer_add_table(&job->summary, &rows);
}
