#include "jobs/preprocessing.h"

#include <math.h>
#include <string.h>

#include "data/feed.h"
#include "data/loader.h"
#include "data/preprocess.h"
#include "graph/dtype.h"
#include "jobs/labels.h"
#include "jobs/race.h"
#include "model/rescaling.h"

enum {
    COLOURS = 3,
    MEASURED_PIXELS = 1 << 21,
    FEWEST_MEASURED = 16,
    BRIGHTEST = 255
};

/* In deviations: a smaller difference between two candidates would not show on a few samples. */
static const float LIKE = 0.2F;

static const char *const PRESETS[] = {"unit", "raw", "imagenet", "inception", "caffe"};

typedef struct inquiry {
    data_survey *survey;
    tn_job *job;
    tn_split choices;
    tn_preprocess *given; /* With no scale, mean or std, but for an earlier guess. */
    bool has_given_bgr, was_guess, has_past;
    size_t input, channels;
    bool has_foreign_classes;
    const char *presumed, *reason; /* A preset, and what speaks for it; the second may be NULL. */
    race_field field;
} inquiry;

/* Other pixels are not scaled unless the model says so. */
static bool has_bytes(const inquiry *q) {
    stored_form form = loader_stored_form(q->survey->loader, q->input);
    return form == STORED_PHOTOS || form == STORED_BYTES;
}

/* Describing */

static bool are_equal(const float *a, size_t a_count, const float *b, size_t b_count) {
    return a_count == b_count && (!a_count || memcmp(a, b, a_count * sizeof *a) == 0);
}

static tn_preprocess preset_named(const char *name) {
    tn_preprocess p;
    tn_preprocess_init(&p, sizeof p);
    (void)tn_preprocess_preset(&p, name);
    return p;
}

static const char *name_of(const tn_preprocess *p, float scale) {
    for (size_t i = 0; i < COUNT_OF(PRESETS); i++) {
        tn_preprocess preset = preset_named(PRESETS[i]);
        if (scale == preset.scale && p->bgr == preset.bgr &&
            are_equal(p->mean, p->mean_count, preset.mean, preset.mean_count) &&
            are_equal(p->std, p->std_count, preset.std, preset.std_count))
            return PRESETS[i];
    }
    return NULL;
}

static phrase as_numbers(const char *what, const float *numbers, size_t count) {
    if (count > MOST_CHANNELS)
        return phrase_format(", a %s for each of %zu columns", what, count);
    phrase list = count ? phrase_format(", %s ", what) : (phrase){""};
    for (size_t i = 0; i < count; i++)
        list = phrase_format("%s%s%.4g", list.text, i ? "," : "", numbers[i]);
    return list;
}

static phrase as_formula(const tn_preprocess *p, bool has_pixels) {
    float scale = p->scale != 0 ? p->scale : has_pixels ? 1.0F / BRIGHTEST : 1;
    phrase factor = scale < 1 ? phrase_format("1/%.5g", 1 / scale) : phrase_format("%.5g", scale);
    phrase formula = phrase_format(
        "scale %s%s%s%s", factor.text, as_numbers("mean", p->mean, p->mean_count).text,
        as_numbers("std", p->std, p->std_count).text, p->bgr ? ", blue first" : "");
    const char *name = name_of(p, scale);
    return name ? phrase_format("%s (%s)", name, formula.text) : formula;
}

static tn_status state(tn_job *job, const char *what, const char *origin) {
    job->preprocessing = region_format(&job->memory, "%s%s%s", what, *origin ? ", " : "", origin);
    return job->preprocessing ? TN_OK : TN_ERROR_MEMORY;
}

static tn_status state_stored(const inquiry *q, const char *configuration, bool has_pixels) {
    const tn_model *model = q->job->model;
    if (!has_pixels && (q->given->pixels_only || !model_has_preprocess(model)))
        return state(q->job, "the values as they are", "");
    const char *origin = "as the model stores it";
    if (*configuration)
        origin = region_format(&q->job->memory, "as %s has it", configuration);
    else if (model_preprocess_is_guess(model))
        origin = "an earlier job's guess";
    else if (!model_has_preprocess(model))
        origin = "the default";
    else if (model->is_preprocess_new && !q->given->pixels_only)
        origin = "as given";
    return origin ? state(q->job, as_formula(q->given, has_pixels && has_bytes(q)).text, origin)
                  : TN_ERROR_MEMORY;
}

/* The candidates */

static float rounded(double number) {
    return (float)(round(number * 1e4) / 1e4);
}

/* Of the first pixels. `brightest` gets their largest value. */
static tn_status measure_pixels(const inquiry *q, candidate *own, double *brightest) {
    const char *name = tn_model_input(q->job->model, q->input)->name;
    size_t seen = 0, samples = 0;
    double sums[MOST_CHANNELS] = {0}, squares[MOST_CHANNELS] = {0};
    while (seen < MEASURED_PIXELS || samples < FEWEST_MEASURED) {
        const tn_batch *batch;
        tn_status status = tn_loader_next_whole(q->survey->loader, &batch);
        if (status == TN_END)
            break;
        TRY(status);
        const tn_tensor *t = tn_batch_get(batch, name);
        size_t count = tn_shape_count(&t->shape);
        size_t run = loader_channel_run(q->survey->loader, q->input);
        for (size_t start = 0; start < count; start += run) {
            size_t channel = start / run % q->channels;
            for (size_t i = start; i < start + run; i++) {
                double pixel = element_get_real(t->dtype, t->data, i);
                sums[channel] += pixel;
                squares[channel] += pixel * pixel;
                *brightest = MAX(*brightest, pixel);
            }
        }
        seen += count;
        samples += batch_samples(q->job->model, batch);
    }
    *own = (candidate){.scale = 1.0F / BRIGHTEST};
    for (size_t c = 0; c < MOST_CHANNELS; c++) {
        size_t from = c % q->channels;
        double each = (double)MAX(seen / q->channels, 1), mean = sums[from] / each;
        own->mean[c] = rounded(mean / BRIGHTEST);
        own->std[c] = rounded(sqrt(fmax(squares[from] / each - mean * mean, 1)) / BRIGHTEST);
    }
    return TN_OK;
}

static bool all_have_channels(const inquiry *q, size_t channels) {
    for (size_t i = 0; i < tn_model_input_count(q->job->model); i++)
        if (takes_pixels(q->survey, i) && MAX(loader_channels(q->survey->loader, i), 1) != channels)
            return false;
    return true;
}

static void enter_preset(inquiry *q, const char *name) {
    tn_preprocess p = preset_named(name);
    if (p.mean_count == COLOURS && !all_have_channels(q, COLOURS))
        return;
    if (!q->reason && strcmp(name, "imagenet") == 0) {
        q->field.favourite = q->field.count;
        q->field.is_favourite_firm = true;
    }
    candidate *c = &q->field.items[q->field.count++];
    *c = (candidate){name, p.scale, .swaps_colours = p.bgr && !q->has_given_bgr};
    for (size_t i = 0; i < MOST_CHANNELS; i++) {
        c->mean[i] = p.mean_count ? p.mean[i % p.mean_count] : 0;
        c->std[i] = p.std_count ? p.std[i % p.std_count] : 1;
    }
}

/* Photos of all kinds have about ImageNet's mean and deviation. */
static bool is_like_a_preset(const inquiry *q, const candidate *own) {
    for (const candidate *c = q->field.items; c < q->field.items + q->field.count; c++) {
        bool is_like = c->scale == own->scale;
        for (size_t i = 0; i < q->channels; i++)
            is_like &= fabsf(c->mean[i] - own->mean[i]) < LIKE * own->std[i] &&
                       fabsf(c->std[i] - own->std[i]) < LIKE * own->std[i];
        if (is_like)
            return true;
    }
    return false;
}

/* It borrows the candidate's numbers, unless that is a preset. */
static tn_preprocess preprocess_of(const inquiry *q, const candidate *c) {
    tn_preprocess p = *q->given;
    if (c->name) {
        (void)tn_preprocess_preset(&p, c->name);
    } else {
        p.scale = c->scale;
        p.mean = c->mean;
        p.std = c->std;
        p.mean_count = p.std_count = q->channels;
    }
    p.bgr = q->has_given_bgr || c->swaps_colours;
    p.pixels_only = true;
    return p;
}

/* A job that only measures has no need of a split for choices that cannot be read, or lacks the
 * labels. */
static tn_status open_raw_pixels(const inquiry *q) {
    data_survey *survey = q->survey;
    tn_split own = survey->split;
    tn_preprocess raw = preprocess_of(q, &(candidate){"raw"});
    survey->split = survey->graded ? q->choices : own;
    tn_status status = data_survey_reload(survey, &raw);
    bool serves =
        status == TN_OK && tn_loader_has_labels(survey->loader) && takes_pixels(survey, q->input);
    bool was_own = survey->split == own;
    survey->split = own;
    return serves || was_own ? status : data_survey_reload(survey, &raw);
}

/* Choosing */

/* A network that was made here, or that a job stored class names in, got its bytes by 1/255 and
 * other numbers as they were, unless it says otherwise. */
static tn_status presume(inquiry *q, double brightest) {
    const tn_model *model = q->job->model;
    const tn_loader *loader = q->survey->loader;
    pixel_range range;
    TRY(model_pixel_range(&range, model, q->input));
    /* Only a job that trains has a use for a fresh model. */
    bool is_fresh = q->survey->drawn.all && (!q->survey->drawn.has_moved || q->job->trains);
    q->has_past =
        !is_fresh && !q->was_guess &&
        (model_was_built_here(model) || (model->graph->is_own_file && model_has_classes(model)));
    bool is_array = loader_stored_form(loader, q->input) == STORED_BYTES;
    bool is_dim = is_array && brightest > 0 && brightest < DIMMEST_PICTURE;
    q->presumed = "unit";
    if (range != PIXELS_UNKNOWN) {
        q->presumed = range == PIXELS_TO_255 ? "raw" : "unit";
        q->reason = "as the model rescales its input itself";
    } else if (is_array && brightest == 1) {
        q->presumed = "raw";
        q->reason = "as the bytes are all 0 or 1";
    } else if (is_fresh) {
        q->reason = "the default, as the model is untrained";
    } else if ((is_dim && !loader_channels(loader, q->input)) || (q->has_past && !has_bytes(q))) {
        q->presumed = "raw";
    } else if (q->has_past && !is_dim && !model_was_trained_on_values(model)) {
        q->reason = "the default, with which thinnet made the model";
    }
    return TN_OK;
}

static tn_status let_labels_choose(inquiry *q, race_result *result) {
    const data_survey *survey = q->survey;
    if (!survey->graded || survey->graded->reconstructs ||
        (survey->drawn.all && !survey->drawn.is_in_doubt))
        return TN_OK;
    TRY(run_race(result, survey, &q->field, BY_OUTPUTS));
    q->has_foreign_classes = !result->winner && classes_may_be_foreign(survey);
    if (result->winner || q->has_foreign_classes || !survey->has_one_class || survey->drawn.all)
        return TN_OK;
    return run_race(result, survey, &q->field, BY_FEATURES);
}

/* Grey pictures and arrays mostly take the default, and a wrong guess in a prediction damages no
 * model. Labels that choose nothing lead to a warning later. */
static bool must_ask(const inquiry *q) {
    const tn_job *job = q->job;
    bool is_colour = q->channels == COLOURS;
    bool is_graded = q->survey->graded && !q->has_foreign_classes;
    bool has_colour_photos =
        is_colour && loader_stored_form(q->survey->loader, q->input) == STORED_PHOTOS;
    if (job->kind == JOB_EVALUATE)
        return !is_graded && (has_colour_photos || (!has_bytes(q) && !q->has_past));
    return !is_graded || (is_colour && job->kind != JOB_COMPARE);
}

static tn_status ask(const inquiry *q, const race_result *result) {
    const char *why = result->winner ? "there are too few samples, or too little time, to tell"
                      : q->has_foreign_classes ? "the data's classes are not the model's"
                      : q->survey->graded      ? "it fits the labels under none of the usual ones"
                      : tn_loader_has_labels(q->survey->loader) ? "labels of this kind cannot tell"
                                                                : "there are no labels to tell by";
    return FAIL(
        TN_ERROR_ARGUMENT,
        "%s does not say which preprocessing its pixels need, and %s.\n"
        "  Give --preprocess unit (0 to 1), raw (0 to 255), imagenet (as in torchvision and "
        "timm),\n  inception (-1 to 1) or caffe; or --scale, --mean and --std. A detector "
        "may need --bgr and\n  --resize letterbox too. In Python, call "
        "model.set_preprocess().",
        q->job->name, why);
}

static phrase origin_of(const inquiry *q, const race_result *result) {
    static const char *const endings[] = {[RACE_WON] = "which did best on",
                                          [RACE_TIED] = "which did about as well as any on",
                                          [RACE_OPEN] = "a guess from",
                                          [RACE_DISPUTED] = "a guess despite"};
    const candidate *winner = result->winner;
    if (!winner || (winner == q->field.items && q->reason))
        return phrase_format("%s", q->reason ? q->reason : "the default");
    return phrase_format("%s%s %s", winner->name ? "" : "the data's own, ", endings[result->ending],
                         as_count_of(result->samples, "labelled sample").text);
}

static tn_status choose(inquiry *q, const char *configuration) {
    candidate own;
    double brightest = 0;
    TRY(open_raw_pixels(q));
    TRY(measure_pixels(q, &own, &brightest));
    TRY(presume(q, brightest));
    q->field.is_favourite_firm = q->reason != NULL;
    enter_preset(q, q->presumed);
    for (size_t i = 0; i < COUNT_OF(PRESETS); i++)
        if (strcmp(PRESETS[i], q->presumed) != 0)
            enter_preset(q, PRESETS[i]);
    if (all_have_channels(q, q->channels) && !is_like_a_preset(q, &own))
        q->field.items[q->field.count++] = own;

    race_result result = {0};
    TRY(let_labels_choose(q, &result));
    const candidate *winner = result.winner;
    if (q->was_guess && (!winner || result.ending >= RACE_OPEN))
        return state_stored(q, configuration, true);
    const candidate *chosen = winner ? winner : q->field.items;
    bool has_reason = q->reason && chosen == q->field.items;
    bool is_guess = !has_reason && (!winner || result.ending >= RACE_OPEN);
    if (is_guess &&
        (winner ? result.ending == RACE_DISPUTED && !job_only_runs(q->job) : must_ask(q)))
        return ask(q, &result);
    if (is_guess && winner)
        JOB_WARN(q->job, "the preprocessing is a guess, as %s cannot settle it; give --preprocess",
                 as_count_of(result.samples, "labelled sample").text);
    tn_preprocess p = preprocess_of(q, chosen);
    TRY(state(q->job, as_formula(&p, true).text, origin_of(q, &result).text));
    /* The default needs no storing, and would keep a later job on this model from finding out. */
    if (!winner && job_only_runs(q->job) && strcmp(q->presumed, has_bytes(q) ? "unit" : "raw") == 0)
        return TN_OK;
    if (q->job->shares_model)
        return TN_END;
    return model_store_preprocess(q->job->model, p, is_guess);
}

static tn_status inquire(inquiry *q, const char *configuration) {
    tn_job *job = q->job;
    size_t inputs = tn_model_input_count(job->model);
    bool takes_floats = false;
    for (size_t i = 0; i < inputs; i++)
        takes_floats |= dtype_is_float(tn_model_input(job->model, i)->dtype);
    if (!takes_floats)
        return state(job, "the values as they are", "");
    while (q->input < inputs && !takes_pixels(q->survey, q->input))
        q->input++;
    q->was_guess = model_preprocess_is_guess(job->model);
    bool is_known = model_has_preprocess(job->model) && !(q->was_guess && q->survey->graded);
    if (q->input == inputs || is_known || job->is_prescribed)
        return state_stored(q, configuration, q->input < inputs);

    q->channels = MAX(loader_channels(q->survey->loader, q->input), 1);
    const char *preset = name_of(q->given, q->given->scale);
    q->has_given_bgr = q->given->bgr && !preset; /* One preset has it of its own. */
    TRY(choose(q, configuration));
    return data_survey_reload(q->survey, NULL);
}

tn_status remember_plain_values(const data_survey *survey) {
    tn_model *model = survey->job->model;
    bool would_have_past = model_was_built_here(model) || model_has_classes(model);
    if (!would_have_past || model_has_preprocess(model) || !model_takes_floats(model))
        return TN_OK;
    for (size_t i = 0; i < tn_model_input_count(model); i++)
        if (takes_pixels(survey, i))
            return TN_OK;
    return model_note_training_on_values(model);
}

tn_status settle_preprocessing(data_survey *survey, const char *configuration, tn_split choices) {
    inquiry q = {survey, survey->job, choices};
    TRY(tn_preprocess_new(&q.given, q.job->model));
    tn_status status = inquire(&q, configuration);
    tn_preprocess_free(q.given);
    return status;
}
