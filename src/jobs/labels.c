#include "jobs/labels.h"
#include "collect/pass.h"

#include <stdlib.h>
#include <string.h>

#include "base/group.h"
#include "base/plain_text.h"
#include "data/loader.h"
#include "data/preprocess.h"
#include "jobs/class_order.h"

enum {
    FEWEST_SAMPLES = 32,
    USUAL_SAMPLES = 512,
    MOST_SAMPLES = 8192,
    SAMPLES_OF_CLASS = 16,
    /* Scores, after which maps of pixels or tokens have shown enough. */
    ENOUGH_ROWS = 1 << 18,
    MOST_NAMES_SHOWN = 3,
    LONGEST_ORDER = 1400 /* What a message has room for. */
};

/* Multiply-adds: about 50 photos through ResNet-18. Training can afford ten times as many. */
static const double BUDGET = 1e11, TRAINING_BUDGET = 1e12;

typedef enum verdict {
    LABELS_FIT,
    LABELS_PERMUTED,
    LABELS_FOREIGN,
    LABELS_UNKNOWN /* The model is near chance. */
} verdict;

typedef struct check {
    data_survey *survey;
    tn_job *job;
    grades grades;
    found_order order;
    region memory;
} check;

static bool may_have_new_head(const data_survey *survey) {
    return survey->drawn.all || (survey->drawn.last && survey->job->trains);
}

bool classes_may_be_foreign(const data_survey *survey) {
    const tn_job *job = survey->job;
    if (job->kind == JOB_TRAIN || job->kind == JOB_LOTTERY || job->kind == JOB_EVALUATE ||
        !survey->has_one_class || may_have_new_head(survey) ||
        !loader_classes_are_guessed(survey->loader))
        return false;
    return class_count(survey) < survey->width || model_has_classes(job->model);
}

static size_t samples_wanted(const data_survey *survey) {
    size_t classes = survey->has_one_class ? class_count(survey) : 0;
    size_t cheap = affordable_samples(survey, BUDGET / 10, FEWEST_SAMPLES, USUAL_SAMPLES);
    size_t most = affordable_samples(survey, survey->job->trains ? TRAINING_BUDGET : BUDGET,
                                     FEWEST_SAMPLES, MOST_SAMPLES);
    return survey->drawn.all ? cheap : MIN(MAX(cheap, SAMPLES_OF_CLASS * classes), most);
}

static bool has_seen_enough(const check *c) {
    const grades *g = &c->grades;
    double rows = g->rows + g->tags[0] + g->tags[1] + g->columns->count;
    return (g->count >= FEWEST_SAMPLES && rows >= ENOUGH_ROWS) || !c->job->options.data ||
           (is_hurried(c->job) &&
            (g->count >= FEWEST_SAMPLES / 2 || grades_show_training(g, &c->survey->drawn)));
}

static tn_status grade_batch(sample_pass *pass, void *payload) {
    check *c = payload;
    const output *graded = c->survey->graded;
    const tn_batch *results;
    TRY(tn_model_run_as_runtime(c->job->model, pass->batch, &results));
    answers a = {pass->batch, results, results, pass->count};
    tn_status status = grades_add(&c->grades, graded, &a);
    if (status != TN_OK)
        return FAIL_WITHIN(status, "%s: the output \"%s\"", c->job->name, graded->name);
    pass->stop = c->grades.count >= samples_wanted(c->survey) || has_seen_enough(c);
    return TN_OK;
}

static bool is_beyond_luck(const check *c) {
    const drawn_layers *drawn = &c->survey->drawn;
    if (!drawn->last)
        return true;
    double sureness = 0;
    for (size_t i = 0; i < c->grades.count; i++)
        sureness += c->grades.items[i].confidence / (double)c->grades.count;
    return (!drawn->all || drawn->is_in_doubt) && sureness >= SURE_CONFIDENCE &&
           c->order.reordered_accuracy >= SURE_ACCURACY;
}

/* Pairs of texts come with ratings on a scale of their own, which a reranker's logit is not on. A
 * head of one row always looks drawn, so it may be a new one that fine-tuning is to fit. */
static bool scores_may_be_foreign(const data_survey *survey) {
    const tn_job *job = survey->job;
    bool learns_labels = job->kind == JOB_TRAIN || job->kind == JOB_LOTTERY ||
                         (job->trains && job->kind != JOB_COMPRESS && survey->drawn.last);
    return tn_loader_has_sequences(survey->loader) && survey->graded->kind == OUTPUT_NUMBERS &&
           !survey->drawn.all && !learns_labels && job->kind != JOB_EVALUATE;
}

static verdict verdict_of(const check *c) {
    const data_survey *survey = c->survey;
    bool fits = grades_show_training(&c->grades, &survey->drawn);
    if (c->order.label_of_output && is_beyond_luck(c) && has_most_classes(survey))
        return LABELS_PERMUTED;
    bool is_foreign = classes_may_be_foreign(survey) || scores_may_be_foreign(survey);
    return fits ? LABELS_FIT : is_foreign ? LABELS_FOREIGN : LABELS_UNKNOWN;
}

/* As the data writes it. An output that has no folder goes by its number. */
static phrase label_text(const check *c, size_t label) {
    const tn_classes *classes = tn_loader_classes(c->survey->loader);
    if (label < classes->count && loader_labels_are_names(c->survey->loader))
        return phrase_format("%s", classes->names[label]);
    return phrase_format(loader_classes_are_guessed(c->survey->loader) ? "other%zu" : "%zu", label);
}

/* For a shell, and for the flag's own reading of commas. */
static void add_order(text_buffer *text, const check *c) {
    text_buffer list = {0};
    bool is_plain = true;
    for (size_t place = 0; place < c->grades.width; place++) {
        phrase name = label_text(c, c->order.label_of_output[place]);
        buffer_add(&list, "%s", place ? "," : "");
        for (const char *at = name.text; *at; at++) {
            is_plain &= plain_isalpha(*at) || strchr("0123456789_-.", *at);
            buffer_add(&list, "%s%c", *at == '\'' ? "'\\'" : strchr(",\\", *at) ? "\\" : "", *at);
        }
    }
    if (list.text && list.length <= LONGEST_ORDER) {
        buffer_add(text, is_plain ? "--class-names %s" : "--class-names '%s'", list.text);
    } else {
        buffer_add(text, "--class-names A,B,C, where by the answers");
        for (size_t place = 0; place < c->grades.width && text->length < LONGEST_ORDER; place++)
            if (c->order.label_of_output[place] != place)
                buffer_add(text, " output %zu is \"%s\";", place,
                           label_text(c, c->order.label_of_output[place]).text);
    }
    free(list.text);
}

static void add_advice(text_buffer *text, const check *c) {
    const size_t *labels = c->order.label_of_output;
    if (!c->job->options.data) {
        buffer_add(text, "Give each sample the number of its output as its label. In that batch");
        for (size_t place = 0; place < c->grades.width && text->length < LONGEST_ORDER; place++)
            if (labels[place] != place)
                buffer_add(text, " output %zu has the label %zu;", place, labels[place]);
        buffer_add(text, " rare classes may differ.");
    } else if (loader_has_class_labels(c->survey->loader)) {
        buffer_add(text, "Give the order of its outputs with ");
        add_order(text, c);
        buffer_add(text, "\n  In Python, set model.classes to that list.");
    } else {
        buffer_add(text, "Put the labels' columns in this order: ");
        for (size_t place = 0; place < c->grades.width; place++)
            buffer_add(text, "%s%zu", place ? "," : "", labels[place]);
    }
}

static tn_status tell_order(const check *c) {
    text_buffer text = {0};
    buffer_add(&text,
               "%s has its classes in another order than %s: it gets %s of %s right, and would get "
               "%s.\n  ",
               c->job->name, c->job->options.data ? c->job->data.label : "the loader's first batch",
               as_percent(c->order.accuracy).text, as_count_of(c->grades.count, "sample").text,
               as_percent(c->order.reordered_accuracy).text);
    add_advice(&text, c);
    tn_status status = text.failed ? FAIL(TN_ERROR_MEMORY, "out of memory") : TN_OK;
    if (status == TN_OK && job_only_runs(c->job))
        JOB_WARN(c->job, "%s", text.text);
    else if (status == TN_OK)
        status = FAIL(TN_ERROR_MISMATCH, "%s", text.text);
    free(text.text);
    return status;
}

static void warn_of_guessing(const check *c) {
    const grades *g = &c->grades;
    if (g->kind == OUTPUT_CLASSES)
        JOB_WARN(c->job,
                 "an accuracy of %s is near chance. If the model is trained on these classes, "
                 "check the\n  preprocessing (--preprocess, or --scale, --mean and --std) and "
                 "their order (--class-names).",
                 as_percent(g->hits / g->rows).text);
    else
        JOB_WARN(c->job, "the model is near chance on these labels. If it is trained on such, "
                         "check them, and the\n  preprocessing (--preprocess, or --scale, --mean "
                         "and --std).");
}

/* `train` on other classes than the model's is a plain case of transfer learning. */
static bool is_expected_to_fit(const check *c) {
    const data_survey *survey = c->survey;
    return c->job->options.data && !may_have_new_head(survey) && !survey->graded->reconstructs &&
           !(c->job->trains && class_count(survey) < survey->width);
}

static tn_status weigh_evidence(check *c) {
    data_survey *survey = c->survey;
    tn_job *job = c->job;
    TRY(pass_run(&(sample_pass){job->model, survey->loader}, grade_batch, c));
    if (survey->has_one_class)
        TRY(find_class_order(&c->order, &c->memory, &c->grades, class_count(survey)));
    verdict found = verdict_of(c);
    TRY(group_follow(job->context, TOPIC_SCORE, TN_OK, &found, sizeof found));
    if (found == LABELS_PERMUTED)
        return group_agree(job->context, TOPIC_SCORE,
                           group_leads(job->context) ? tell_order(c) : TN_OK);
    /* One batch is too little to call a model untrained that does not look it. */
    job->is_untrained = found == LABELS_UNKNOWN && (job->options.data || survey->drawn.last);
    if (job->is_untrained && is_expected_to_fit(c))
        warn_of_guessing(c);
    if (found != LABELS_FOREIGN)
        return TN_OK;
    bool are_scores = survey->graded->kind == OUTPUT_NUMBERS;
    phrase which = are_scores
                       ? (phrase){"scores"}
                       : phrase_format("%zu classes", tn_loader_classes(survey->loader)->count);
    JOB_NOTE(job,
             "the %s of %s are not the model's, so the original's answers take the place "
             "of the labels; `train` would learn them",
             which.text, job->data.label);
    job->labels = are_scores ? "none, as the data's scores are not the model's"
                             : "none, as the data's classes are not the model's";
    job->options.without_labels = true;
    return data_survey_reload(survey, NULL);
}

static phrase as_names(const tn_classes *classes) {
    phrase list = {""};
    size_t shown = classes->count > MOST_NAMES_SHOWN + 2 ? MOST_NAMES_SHOWN : classes->count;
    for (size_t i = 0; i < shown; i++)
        list = phrase_format("%s%s%.24s", list.text, i ? ", " : "", classes->names[i]);
    return shown == classes->count
               ? list
               : phrase_format("%s and %s more", list.text, as_count(classes->count - shown).text);
}

static tn_status state_labels(const data_survey *survey) {
    tn_job *job = survey->job;
    const tn_loader *loader = survey->loader;
    if (!tn_loader_has_labels(loader)) {
        job->labels = job->labels                   ? job->labels
                      : job->options.without_labels ? "left unread"
                                                    : "none";
        return TN_OK;
    }
    const char *name = tn_loader_label_name(loader);
    const char *holder = loader_labels_are_column(loader) ? "column" : "array";
    phrase order = {""};
    if (loader_labels_are_names(loader))
        order = phrase_format(", %s: %s",
                              !loader_classes_are_guessed(loader) && model_has_classes(job->model)
                                  ? "in the model's order"
                                  : "in sorted order",
                              as_names(tn_loader_classes(loader)).text);
    else if (loader_has_class_labels(loader) && (!survey->graded || survey->has_one_class))
        order = (phrase){", as the outputs' numbers"};
    job->labels = name ? region_format(&job->memory, "the %s \"%s\"%s", holder, name, order.text)
                       : region_format(&job->memory, "the folders%s", order.text);
    return job->labels ? TN_OK : TN_ERROR_MEMORY;
}

tn_status check_labels(data_survey *survey) {
    check c = {survey, survey->job};
    tn_status status = survey->graded ? weigh_evidence(&c) : TN_OK;
    if (!survey->graded && survey->outputs.count && survey->outputs.items->target)
        c.job->is_untrained = survey->drawn.all;
    grades_release(&c.grades);
    region_release(&c.memory);
    return status == TN_OK && c.job->options.data ? state_labels(survey) : status;
}
