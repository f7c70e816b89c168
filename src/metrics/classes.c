/* Accuracy, balanced accuracy, F1 and IoU. Each is a sum over the classes of their hits and false
 * alarms, so one tally serves all four.
 *
 * Without labels, the accuracies take the original's probabilities among its two best classes for
 * the truth. A changed answer then costs as much as the original preferred its own. F1 and IoU
 * take the original's answers. */
#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "metrics/margin.h"
#include "metrics/metric.h"

/* Answers are also found for 2, 4, 8 and 16 times the change in the scores. Samples lie no denser
 * near a decision's boundary than further from it, so k times the noise spoils at least k times as
 * many, and about k * k times as much accuracy. That makes a few hundred samples count as more. */
enum {
    LEVELS = 5,
    STEADY_LEVELS = 3 /* Those that lie near enough to estimate from. */
};
/* A level proves nothing where its losses have not grown by at least this share of its factor, as
 * when the harm lies in a few samples; or where so much is lost that little more could be. */
static const double LEAST_GROWTH = 0.75, SATURATED = 30;
/* A model can be this many times as sure of its answers as its scores say. */
static const double SURER = 2;
/* A class is rare below this share of an even one. */
static const double RARE = 0.5;
/* So few of the original's answers may be its errors, and say nothing of their class. */
static const double MOST_STRAYS = 10;

typedef struct class_tally {
    double truth;   /* Its rows. */
    double hits[2]; /* Of the original and of the other model, as are the next. */
    double said[2];
    size_t newest; /* Its last change, counted from 1. */
} class_tally;

/* What one sample cost one class, at each level. Only the first level counts gains too. */
typedef struct change {
    size_t sample, class;
    float missed[LEVELS], false_alarms[LEVELS];
    /* The part of `missed` that the real noise would not cost. An answer that k times the noise
     * changes stands for one with 1/k of its lead, of which the original is less sure. */
    float overstated[LEVELS];
} change;

typedef struct confusion {
    class_tally *classes;
    size_t class_count, class_capacity;
    change *changes;
    size_t change_count, change_capacity;
    size_t samples;
    double rows, agreed;
    double strays; /* A class with no more rows than this counts as missing. */
    /* For the variance of the scores, and their squared change. */
    double *sums, squares, noise;
} confusion;

/* The right answer to a row: one class, or two that share it. */
typedef struct truth {
    size_t classes[2];
    double shares[2];
    double lead; /* Of the first over the second, as a logit; infinite for a single class. */
} truth;

static truth with_lead(truth t, double lead) {
    t.lead = lead;
    t.shares[1] = 1 / (1 + exp(lead));
    t.shares[0] = 1 - t.shares[1];
    return t;
}

static double share_of(const truth *t, size_t class) {
    return class == t->classes[0] ? t->shares[0] : class == t->classes[1] ? t->shares[1] : 0;
}

static tn_status change_of(change **out, confusion *c, size_t class) {
    size_t newest = c->classes[class].newest;
    if (!newest || c->changes[newest - 1].sample != c->samples) {
        TRY(mem_reserve(&c->changes, &c->change_capacity, c->change_count + 1, sizeof **out));
        c->changes[c->change_count++] = (change){c->samples, class};
        newest = c->classes[class].newest = c->change_count;
    }
    *out = &c->changes[newest - 1];
    return TN_OK;
}

/* A class was said once more, or with a negative `times` once less, where `share` was right. */
static tn_status note_answer(confusion *c, size_t class, int level, double share, double times) {
    change *found;
    TRY(change_of(&found, c, class));
    found->missed[level] -= (float)(times * share);
    found->false_alarms[level] += (float)(times * (1 - share));
    return TN_OK;
}

static tn_status note_overstated(confusion *c, size_t class, int level, double share) {
    change *found;
    TRY(change_of(&found, c, class));
    found->overstated[level] += (float)share;
    return TN_OK;
}

static float amplified(float original, float other, int level) {
    return level ? original + (float)(1 << level) * (other - original) : other;
}

static size_t best_at(const float *original, const float *other, size_t count, int level) {
    size_t best = 0;
    float most = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        float score = amplified(original[i], other[i], level);
        if (score > most) {
            most = score;
            best = i;
        }
    }
    return best;
}

static tn_status add_answers(confusion *c, const truth *right, const size_t *said, int levels) {
    c->rows++;
    c->agreed += said[0] == said[1];
    for (int k = 0; k < 2; k++) {
        c->classes[right->classes[k]].truth += right->shares[k];
        c->classes[said[k]].said[k]++;
        c->classes[said[k]].hits[k] += share_of(right, said[k]);
    }
    double had = share_of(right, said[0]);
    for (int level = 0; level < levels; level++) {
        size_t now = said[1 + level];
        double has = share_of(right, now);
        if (now == said[0] || (level && has >= had))
            continue;
        TRY(note_answer(c, said[0], level, had, -1));
        TRY(note_answer(c, now, level, has, 1));
        truth nearer = with_lead(*right, right->lead * fmin(SURER / (1 << level), 1));
        TRY(note_overstated(c, said[0], level, had - share_of(&nearer, said[0])));
        TRY(note_overstated(c, now, level, share_of(&nearer, now) - has));
    }
    return TN_OK;
}

static bool takes_hard_answers(const output *o) {
    return o->metric == TN_METRIC_F1 || o->metric == TN_METRIC_IOU;
}

static tn_status add_scores(confusion *c, const output *o, const sample *s, size_t row) {
    const float *original = s->original + row * s->width, *other = s->other + row * s->width;
    size_t said[1 + LEVELS] = {best_of(original, s->width)};
    for (int level = 0; level < LEVELS; level++)
        said[1 + level] = original == other ? said[0] : best_at(original, other, s->width, level);
    truth right = {{s->labels ? (size_t)s->labels[row] : said[0]}, {1}, INFINITY};
    if (!s->labels && !takes_hard_answers(o)) {
        right.classes[1] = second_best_of(original, s->width, said[0]);
        double lead = (double)original[said[0]] - original[right.classes[1]];
        right = with_lead(right, o->sharpness * lead);
    }
    for (size_t i = 0; i < s->width; i++) {
        c->sums[i] += original[i];
        c->squares += (double)original[i] * original[i];
        c->noise += pow((double)other[i] - original[i], 2);
    }
    return add_answers(c, &right, said, LEVELS);
}

static tn_status add_tag(confusion *c, const sample *s, size_t tag, size_t at) {
    bool was = s->original[at] > 0, is = s->other[at] > 0;
    bool right = s->targets ? s->targets[at] > 0.5 : was;
    class_tally *t = &c->classes[tag];
    t->truth += right;
    t->said[0] += was;
    t->said[1] += is;
    t->hits[0] += was && right;
    t->hits[1] += is && right;
    c->agreed += (was == is) / (double)s->width;
    for (int level = 0; level < LEVELS; level++) {
        bool now = amplified(s->original[at], s->other[at], level) > 0;
        if (now != was && (!level || was == right))
            TRY(note_answer(c, tag, level, right, now ? 1 : -1));
    }
    return TN_OK;
}

static tn_status make_room(confusion *c, size_t classes) {
    if (classes <= c->class_count)
        return TN_OK;
    size_t capacity = c->class_capacity;
    TRY(mem_reserve(&c->sums, &capacity, classes, sizeof *c->sums));
    TRY(mem_reserve(&c->classes, &c->class_capacity, classes, sizeof *c->classes));
    for (; c->class_count < classes; c->class_count++) {
        c->classes[c->class_count] = (class_tally){0};
        c->sums[c->class_count] = 0;
    }
    return TN_OK;
}

/* Numbers that can be no class's, such as a label to ignore, share the last place. */
static size_t class_numbered(double number) {
    const size_t most = 1 << 20;
    return number >= 0 && number < (double)most ? (size_t)number : most;
}

static tn_status add_index(confusion *c, const sample *s, size_t row) {
    size_t said[] = {class_numbered(s->original[row]), class_numbered(s->other[row])};
    truth right = {{s->labels ? class_numbered((double)s->labels[row]) : said[0]}, {1}, INFINITY};
    TRY(make_room(c, MAX(MAX(said[0], said[1]), right.classes[0]) + 1));
    return add_answers(c, &right, said, 1);
}

static tn_status add(void *state, const output *o, const sample *s) {
    confusion *c = state;
    TRY(make_room(c, s->width));
    for (size_t row = 0; row < s->rows; row++) {
        for (size_t tag = 0; o->kind == OUTPUT_TAGS && tag < s->width; tag++)
            TRY(add_tag(c, s, tag, row * s->width + tag));
        if (o->kind == OUTPUT_TAGS)
            c->rows++;
        else if (!s->labels || s->labels[row] >= 0)
            TRY(o->kind == OUTPUT_INDICES ? add_index(c, s, row) : add_scores(c, o, s, row));
    }
    c->samples++;
    return TN_OK;
}

/* Without labels by the original's answers, as shares of probability add up to some rows' worth for
 * classes that never occur. */
static double rows_of(const class_tally *t, const output *o) {
    return o->target ? t->truth : t->said[0];
}

static bool occurs(const confusion *c, const output *o, size_t class) {
    return rows_of(&c->classes[class], o) > c->strays;
}

static size_t count_occurring(const confusion *c, const output *o) {
    size_t count = 0;
    for (size_t k = 0; k < c->class_count; k++)
        count += occurs(c, o, k);
    return count;
}

/* Below so many rows a class is rare, and rarer than chance would make it among even classes. */
static double rare_rows(const confusion *c, const output *o) {
    double even = c->rows / (double)MAX(count_occurring(c, o), 1);
    return fmin(RARE * even, even - 3 * sqrt(even));
}

/* None, unless more are missing than chance would leave out of classes that are all but rare. */
static size_t count_missing(const confusion *c, const output *o) {
    double classes = (double)c->class_count;
    double by_chance = classes * exp(-RARE * (double)c->samples / classes);
    size_t missing = c->class_count - count_occurring(c, o);
    return (double)missing > by_chance + 2 * sqrt(by_chance) ? missing : 0;
}

static tn_metric choose_accuracy(confusion *c, const output *o) {
    if (!o->target) {
        c->strays = fmax(fmin(MOST_STRAYS, rare_rows(c, o)), 0);
        /* Where most classes do occur, a few answers are more likely a rare one than errors. */
        if (2 * count_occurring(c, o) >= c->class_count)
            c->strays = 0;
    }
    /* A class may be so rare that the samples have none of it. */
    if (count_missing(c, o) && 2 * count_occurring(c, o) >= c->class_count)
        return TN_METRIC_BALANCED_ACCURACY;
    double rare = rare_rows(c, o);
    for (size_t k = 0; k < c->class_count; k++)
        if (occurs(c, o, k) && rows_of(&c->classes[k], o) < rare)
            return TN_METRIC_BALANCED_ACCURACY;
    return TN_METRIC_ACCURACY;
}

/* A class's term in the metric, and by how much a miss and a false alarm lower it. */
typedef struct stake {
    double value, miss, false_alarm;
} stake;

static stake stake_of(const confusion *c, const output *o, tn_metric name, size_t class,
                      int model) {
    const class_tally *t = &c->classes[class];
    double hits = t->hits[model], both = t->truth + t->said[model];
    double others = c->rows - t->truth, rejected = others - (t->said[model] - hits);
    if (name == TN_METRIC_F1)
        return both > 0
                   ? (stake){2 * hits / both, 2 * (1 - hits / both) / both, 2 * hits / both / both}
                   : (stake){1, 0, 1};
    if (name == TN_METRIC_IOU)
        return both > 0 ? (stake){hits / (both - hits), 1 / (both - hits),
                                  hits / (both - hits) / (both - hits)}
                        : (stake){1, 0, 1};
    if (o->kind == OUTPUT_TAGS && (name == TN_METRIC_ACCURACY || others == 0))
        return (stake){(hits + rejected) / c->rows, 1 / c->rows, 1 / c->rows};
    if (o->kind == OUTPUT_TAGS)
        return (stake){(hits / t->truth + rejected / others) / 2, 0.5 / t->truth, 0.5 / others};
    double rows = name == TN_METRIC_ACCURACY ? c->rows / (double)c->class_count : t->truth;
    return (stake){hits / rows, 1 / rows};
}

static bool counts(const confusion *c, const output *o, tn_metric name, size_t class) {
    if (name == TN_METRIC_F1 && o->kind != OUTPUT_TAGS && c->class_count == 2)
        return class == 1;
    return name == TN_METRIC_ACCURACY || occurs(c, o, class);
}

/* `stakes` are by class, and zero for those that do not count. */
static spread spread_at(const confusion *c, const stake *stakes, int level, bool as_counted) {
    spread all = {0};
    double term = 0;
    for (const change *at = c->changes; at < c->changes + c->change_count; at++) {
        term += stakes[at->class].miss *
                    (at->missed[level] - (as_counted ? 0 : at->overstated[level])) +
                stakes[at->class].false_alarm * at->false_alarms[level];
        if (at + 1 == c->changes + c->change_count || at[1].sample != at->sample) {
            spread_add(&all, term);
            term = 0;
        }
    }
    return all;
}

/* What the noise in all the scores may cost the classes that the data says nothing of, as a share:
 * its power against their variance. */
static double unseen_harm(const confusion *c) {
    double variance = c->squares;
    for (size_t k = 0; k < c->class_count; k++)
        variance -= c->sums[k] * c->sums[k] / c->rows;
    return c->noise > 0 ? c->noise / fmax(variance, 0) : 0;
}

static void set_margin(const confusion *c, const output *o, const stake *stakes, confidence sure,
                       finding *out) {
    tn_fidelity *f = &out->shown;
    double unseen = 0;
    for (size_t k = 0; k < c->class_count; k++)
        unseen = fmax(unseen, stakes[k].miss);
    int levels = o->kind == OUTPUT_INDICES ? 1 : LEVELS;
    double bound = INFINITY, steady = f->drop, lost = 100 * spread_at(c, stakes, 0, true).losses;
    for (int level = 0; level < levels; level++) {
        spread all = spread_at(c, stakes, level, false);
        double k = 1 << level,
               found = level ? 100 * spread_at(c, stakes, level, true).sum : f->drop;
        /* What was seen at the real size stands, whatever a level makes of it. */
        double real = level ? fmax(100 * all.sum, k * f->drop) : f->drop;
        if (!level || (sure.by_noise && found >= LEAST_GROWTH * k * lost && found <= SATURATED))
            bound = fmin(bound, (real + 100 * spread_margin(&all, c->samples, unseen, sure.z)) / k);
        steady += level && level < STEADY_LEVELS ? found / (k * k) : 0;
    }
    if (f->missing_classes)
        bound = fmax(
            bound, 100 * fmin(unseen_harm(c), (double)f->missing_classes / (double)c->class_count));
    f->margin = fmax(fmin(bound, 100) - f->drop, 0);
    out->expected = steady / MIN(levels, STEADY_LEVELS);
}

static tn_status conclude(void *state, const output *o, confidence sure, finding *out,
                          region *memory) {
    confusion *c = state;
    tn_fidelity *f = &out->shown;
    if (f->metric == TN_METRIC_AUTO)
        f->metric = choose_accuracy(c, o);
    stake *stakes = region_alloc(memory, c->class_count, sizeof *stakes);
    if (!stakes)
        return TN_ERROR_MEMORY;
    double counted = 0, values[2] = {0};
    for (size_t k = 0; k < c->class_count; k++)
        counted += counts(c, o, f->metric, k);
    /* There was nothing to find, so all that can change is false alarms. */
    if (!counted || !c->rows) {
        f->drop = c->rows ? 100 * (1 - c->agreed / c->rows) : 0;
        f->margin = 100 - f->drop;
        return TN_OK;
    }
    for (size_t k = 0; k < c->class_count; k++) {
        if (!counts(c, o, f->metric, k))
            continue;
        stake own = stake_of(c, o, f->metric, k, 0);
        stakes[k] = (stake){0, own.miss / counted, own.false_alarm / counted};
        values[0] += own.value / counted;
        values[1] += stake_of(c, o, f->metric, k, 1).value / counted;
    }
    /* Gains and losses that cancel must not leave the rounding of their sums. */
    f->drop = fabs(values[0] - values[1]) < 1e-12 ? 0 : 100 * (values[0] - values[1]);
    if (o->target || takes_hard_answers(o)) {
        f->before = values[0];
        f->after = values[1];
    }
    f->agreement = c->agreed / c->rows;
    if (o->kind == OUTPUT_CLASSES && !(o->padding.input && o->axis == 1)) {
        f->classes = c->class_count;
        f->missing_classes = count_missing(c, o);
    }
    set_margin(c, o, stakes, sure, out);
    return TN_OK;
}

static void release(void *state) {
    confusion *c = state;
    mem_free(c->classes);
    mem_free(c->changes);
    mem_free(c->sums);
}

const metric metric_classes = {sizeof(confusion), add, conclude, release};
