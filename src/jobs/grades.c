#include "jobs/grades.h"

#include <math.h>

#include "base/checked.h"
#include "base/memory.h"

/* The loss takes this share of the labels for random. */
static const double LABEL_NOISE = 0.1;
static const double SUM_TOLERANCE = 1e-3;
/* Of the way from guessing to a perfect score. */
static const double LEAST_SKILL = 0.1, SKILL_BEYOND_LUCK = 0.4;

bool can_be_graded(const output *o) {
    return o->target &&
           (o->kind == OUTPUT_CLASSES || o->kind == OUTPUT_TAGS || o->kind == OUTPUT_NUMBERS);
}

static double sharpness(int temperature) {
    return ldexp(1, PLAIN_TEMPERATURE - temperature);
}

/* 0 for a probability of 1. NaN counts as 0. */
static double bounded_loss(double probability, size_t classes) {
    double floor = LABEL_NOISE / (double)classes / (1 - LABEL_NOISE);
    return log((1 + floor) / (fmax(probability, 0) + floor));
}

/* A graph may make them by other means than a Softmax. */
static bool are_probabilities(const float *scores, size_t width) {
    double sum = 0;
    for (size_t c = 0; c < width; c++) {
        if (!(scores[c] >= 0))
            return false;
        sum += scores[c];
    }
    return fabs(sum - 1) < SUM_TOLERANCE;
}

static void add_classes(grades *g, grade *own, const float *logits, int64_t label, double share) {
    size_t best = best_of(logits, g->width);
    bool is_activated = are_probabilities(logits, g->width);
    for (int t = 0; t < TEMPERATURES; t++) {
        double sum = 0, right = 0;
        for (size_t c = 0; c < g->width; c++) {
            float odds = is_activated ? powf(logits[c] / logits[best], (float)sharpness(t))
                                      : expf((float)sharpness(t) * (logits[c] - logits[best]));
            sum += odds;
            right = (int64_t)c == label ? odds : right;
        }
        right /= sum;
        own->loss[t] += (float)(share * bounded_loss(right, g->width));
        own->confidence = t == PLAIN_TEMPERATURE ? (float)(1 / sum) : own->confidence;
    }
    own->answer = (int64_t)best;
    g->rows++;
    g->hits += (int64_t)best == label;
}

static void add_tag(grades *g, grade *own, double logit, bool is_there, double share) {
    for (int t = 0; t < TEMPERATURES; t++) {
        double right = 1 / (1 + exp(sharpness(t) * (is_there ? -logit : logit)));
        own->loss[t] += (float)(share * bounded_loss(right, 2));
    }
    g->tags[is_there]++;
    g->affirmed[is_there] += logit > 0;
}

static void add_numbers(grades *g, grade *own, const output *o, const sample *s) {
    size_t count = s->rows * s->width;
    double error = 0;
    for (size_t i = 0; i < count; i++) {
        size_t c = s->width <= MOST_TARGETS ? i % s->width : 0;
        double square = pow(s->original[i] - s->targets[i], 2);
        column_add(&g->columns[c], s->targets[i]);
        g->errors[c] += square;
        error += (c < o->weight_count ? o->weights[c] : 1) * square;
    }
    for (int t = 0; t < TEMPERATURES; t++)
        own->loss[t] =
            (float)bounded_loss(1 / (1 + error / (double)MAX(count, 1) / o->variance), 2);
}

static tn_status begin_sample(grade **own, grades *g, output_kind kind, size_t width) {
    TRY(mem_reserve(&g->items, &g->capacity, g->count + 1, sizeof *g->items));
    *own = &g->items[g->count++];
    **own = (grade){.label = -1};
    g->kind = kind;
    g->width = width;
    return TN_OK;
}

typedef struct grader {
    grades *grades;
    const output *output;
} grader;

static tn_status add_sample(const sample *s, void *payload) {
    grades *g = ((grader *)payload)->grades;
    const output *o = ((grader *)payload)->output;
    grade *own;
    TRY(begin_sample(&own, g, o->kind, s->width));
    for (size_t row = 0; o->kind == OUTPUT_CLASSES && row < s->rows; row++)
        if (s->labels[row] >= 0 && (size_t)s->labels[row] < s->width) {
            add_classes(g, own, s->original + row * s->width, s->labels[row], 1 / (double)s->rows);
            own->label = s->rows == 1 ? s->labels[row] : -1;
        }
    for (size_t i = 0; o->kind == OUTPUT_TAGS && i < s->rows * s->width; i++)
        add_tag(g, own, s->original[i], s->targets[i] > 0.5, 1 / (double)(s->rows * s->width));
    if (o->kind == OUTPUT_NUMBERS)
        add_numbers(g, own, o, s);
    return TN_OK;
}

tn_status grades_add(grades *g, const output *o, const answers *a) {
    return visit_samples(o, a, add_sample, &(grader){g, o});
}

tn_status grades_add_class(grades *g, const float *logits, size_t width, int64_t label) {
    grade *own;
    TRY(begin_sample(&own, g, OUTPUT_CLASSES, width));
    if (label >= 0)
        add_classes(g, own, logits, own->label = label, 1);
    return TN_OK;
}

void grades_release(grades *g) {
    mem_free(g->items);
    *g = (grades){0};
}

double grades_mean_loss(const grades *g, int temperature) {
    double sum = 0;
    for (size_t i = 0; i < g->count; i++)
        sum += g->items[i].loss[temperature];
    return sum / (double)MAX(g->count, 1);
}

int grades_best_temperature(const grades *g) {
    int best = PLAIN_TEMPERATURE;
    for (int t = 0; t < TEMPERATURES; t++)
        best = grades_mean_loss(g, t) < grades_mean_loss(g, best) ? t : best;
    return best;
}

/* The mean of the columns', where one that is worse than its own mean counts as 0. NaN if no target
 * varies. */
static double variance_explained(const grades *g) {
    double sum = 0, varying = 0;
    for (size_t c = 0; c < MOST_TARGETS; c++) {
        double spread = g->columns[c].squares;
        sum += spread > 0 ? fmax(1 - g->errors[c] / spread, 0) : 0;
        varying += spread > 0;
    }
    return varying ? sum / varying : NAN;
}

double grades_skill(const grades *g) {
    if (g->kind == OUTPUT_NUMBERS)
        return variance_explained(g);
    if (g->kind == OUTPUT_TAGS)
        return g->tags[0] && g->tags[1] ? g->affirmed[1] / g->tags[1] - g->affirmed[0] / g->tags[0]
                                        : NAN;
    double chance = 1 / (double)MAX(g->width, 2);
    return g->rows ? (g->hits / g->rows - chance) / (1 - chance) : NAN;
}

bool grades_show_training(const grades *g, const drawn_layers *drawn) {
    double skill = grades_skill(g);
    if (isnan(skill))
        return !drawn->all;
    if (g->kind == OUTPUT_NUMBERS)
        return skill > (drawn->last ? LEAST_SKILL : 0);
    if (!drawn->last || skill < LEAST_SKILL)
        return skill >= LEAST_SKILL;
    /* Luck can give the right answers, as the commonest class does, but hardly a low loss. */
    size_t classes = g->kind == OUTPUT_TAGS ? 2 : g->width;
    double guessing = bounded_loss(1 / (double)classes, classes);
    return grades_mean_loss(g, PLAIN_TEMPERATURE) < (1 - LEAST_SKILL) * guessing ||
           (!drawn->all && skill >= SKILL_BEYOND_LUCK);
}
