#include "train/description.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/digest.h"
#include "constrain/quantizer.h"
#include "data/loader.h"
#include "model/fixed.h"
#include "text/phrase.h"
#include "train/trainer.h"

enum {
    LONGEST_VALUE = 256
};

static void forget(description *d, const char *name) {
    size_t length = strlen(name);
    for (char *line = d->text, *next; line && *line; line = next) {
        next = strchr(line, '\n') + 1;
        if (strncmp(line, name, length) == 0 && line[length] == ':') {
            memmove(line, next, strlen(next) + 1);
            d->length -= (size_t)(next - line);
            return;
        }
    }
}

void describe(description *d, const char *name, const char *format, ...) {
    if (!d->failed)
        forget(d, name);
    buffer_add(d, "%s: ", name);
    va_list arguments;
    va_start(arguments, format);
    buffer_vadd(d, format, arguments);
    va_end(arguments);
    buffer_add_gap(d);
}

tn_status description_check(const description *d) {
    return d->failed ? FAIL(TN_ERROR_MEMORY, "out of memory while describing the run") : TN_OK;
}

void description_release(description *d) {
    free(d->text);
    *d = (description){0};
}

static void describe_digest(description *d, const char *name, uint32_t digest) {
    describe(d, name, "#%08" PRIx32, digest);
}

static void describe_number(description *d, const char *name, double number) {
    describe(d, name, "%.12g", number);
}

static const char *on_or_off(bool on) {
    return on ? "on" : "off";
}

uint32_t digest_network(const tn_model *model) {
    uint32_t digest = 0;
    FOR_EACH_NODE (n, model->graph) {
        digest = digest_text(digest, n->op_type);
        for (int i = 0; i < n->input_count; i++)
            digest = digest_text(digest, n->inputs[i] ? n->inputs[i]->name : NULL);
    }
    for (size_t i = 0; i < model->store.count; i++) {
        const tn_parameter_info *info = &model->store.items[i]->info;
        digest = digest_text(digest, info->name);
        digest = digest_bytes(digest, info->shape.dims, (size_t)info->shape.rank * sizeof(int64_t));
    }
    return digest;
}

static uint32_t digest_quantizers(const graph *g) {
    uint32_t digest = 0;
    for (size_t i = 0; i < g->edges.count; i++) {
        if (!edge_is_quantized(g->edges.items[i]))
            continue;
        const tn_quantizer *q = &g->edges.items[i]->quantizer->settings;
        digest = DIGEST_NUMBERS(digest_text(digest, q->tensor), q->bits, q->symmetry, q->range,
                                q->lowest, q->highest, q->channels > 1);
    }
    return digest;
}

/* Calibrated ranges may differ in their last bits with the number of threads. */
static uint32_t digest_values(const tn_model *model) {
    uint32_t digest = 0;
    for (size_t i = 0; i < model->store.count; i++) {
        const parameter *p = model->store.items[i];
        if (p->info.kind != TN_PARAMETER_RANGE)
            digest = digest_bytes(digest, p->values, p->info.survivors * sizeof *p->values);
        if (p->positions)
            digest = digest_bytes(digest, p->positions, p->info.survivors * sizeof *p->positions);
    }
    return digest;
}

static void describe_losses(description *d, const objective *goal) {
    uint32_t losses = 0, teachers = 0;
    for (const term *t = goal->terms; t < goal->terms + goal->count; t++) {
        const tn_loss_options *o = &t->options;
        if (t->implied)
            continue;
        losses = digest_text(digest_text(losses, o->tensor), o->target);
        losses = digest_bytes(losses, o->class_weights, o->class_count * sizeof(float));
        losses = DIGEST_NUMBERS(losses, t->asked_kind, o->weight, o->label_smoothing,
                                (double)o->ignored_label);
        if (o->teacher)
            teachers = DIGEST_NUMBERS(teachers, digest_values(o->teacher), o->teacher_share,
                                      o->temperature);
    }
    describe_digest(d, "loss", losses);
    describe_digest(d, "teacher", teachers);
}

static void describe_optimizer(description *d, const optimizer *chosen) {
    static const char *const kinds[] = {"adam", "adamw", "sgd", "rmsprop", "custom"};
    static const char *const schedules[] = {"automatic", "constant", "step", "cosine", "custom"};
    const tn_optimizer_options *o = &chosen->options;
    describe(d, "optimizer", "%s%s", kinds[o->kind], o->nesterov ? " (Nesterov)" : "");
    if (o->learning_rate > 0)
        describe_number(d, "learning rate", o->learning_rate);
    else
        describe(d, "learning rate", "automatic");
    describe_number(d, "momentum", o->momentum);
    describe_number(d, "number of optimizer slots", chosen->state_slots);
    describe_number(d, "weight decay", o->weight_decay);
    describe(d, "beta1, beta2, alpha and epsilon", "%g, %g, %g and %g", o->beta1, o->beta2,
             o->alpha, o->epsilon);
    describe_number(d, "clipping norm", o->clip_norm);
    describe(d, "rate schedule", "%s", schedules[o->schedule]);
    describe_number(d, "warm-up", (double)o->warmup_steps);
    describe(d, "rate decay", "%g every %" PRId64, o->decay_factor, o->decay_steps);
}

void describe_pruning(description *d, const pruner *p) {
    const tn_prune_options *o = &p->options;
    uint32_t chosen = 0;
    for (size_t i = 0; i < p->chosen.count; i++)
        chosen = DIGEST_NUMBERS(digest_text(chosen, p->chosen.items[i]->info.name), p->targets[i]);
    for (size_t i = 0; i < p->channels.map.group_count; i++)
        chosen =
            DIGEST_NUMBERS(chosen, p->channels.quotas[i].target, !p->channels.quotas[i].spared);
    describe(d, "pruning", "%s", on_or_off(p->model));
    describe_number(d, "target sparsity", o->sparsity);
    describe_digest(d, "pruning pattern",
                    DIGEST_NUMBERS(0, o->pattern, o->block_outputs, o->block_inputs, o->n, o->m,
                                   o->channel_multiple, o->calibration != NULL));
    describe_digest(d, "selection of tensors to prune", chosen);
    describe_digest(d, "pruning scope or schedule",
                    DIGEST_NUMBERS(0, o->scope, o->schedule, o->initial_sparsity,
                                   (double)o->end_step, (double)o->frequency, o->power));
}

void describe_trainer(description *d, const tn_trainer *trainer) {
    const tn_model *model = trainer->state.model;
    describe_digest(d, "network", trainer->network_digest);
    describe_digest(d, "quantization", digest_quantizers(model->graph));
    describe(d, "seed", "%" PRIu64, trainer->seed);
    describe(d, "dropout", "%s", on_or_off(trainer->mode.dropout));
    describe(d, "freezing of statistics", "%s", on_or_off(trainer->mode.fixed_statistics));
    if (trainer->is_led_by_job)
        describe(d, LED_BY_JOB, "yes");
    if (model->has_folded_weights)
        describe(d, ON_FOLDED_WEIGHTS, "done");
    if (model_has_fixed(model))
        describe(d, WITH_FIXED_TENSORS, "on");
    describe_losses(d, &trainer->goal);
    describe_optimizer(d, &trainer->optimizer);
    describe_pruning(d, &trainer->pruner);
}

void describe_start(description *d, const tn_model *model) {
    uint32_t frozen = 0;
    size_t clusters = 0;
    for (size_t i = 0; i < model->store.count; i++) {
        const tn_parameter_info *info = &model->store.items[i]->info;
        frozen = DIGEST_NUMBERS(frozen, info->frozen, info->l1, info->l2);
        clusters = MAX(clusters, info->clusters);
    }
    describe(d, "number of clusters", "%zu", clusters);
    describe_digest(d, "set of starting weights", digest_values(model));
    describe_digest(d, "choice of frozen or penalized parameters", frozen);
}

void describe_loader(description *d, const char *role, const tn_loader *loader) {
    const tn_loader_options *o = loader ? loader_options(loader) : &(tn_loader_options){0};
    describe(d, role, "%zu samples at batch %zu", tn_loader_sample_count(loader), o->batch);
    describe_digest(d, phrase_format("content or preprocessing of the %s", role).text,
                    loader ? loader_digest(loader) : 0);
    describe_digest(d, phrase_format("order or augmentation of the %s", role).text,
                    DIGEST_NUMBERS(digest_bytes(0, &o->seed, sizeof o->seed), o->shuffle,
                                   o->drop_last, o->flip, o->random_crop));
}

void describe_fit(description *d, const tn_fit_options *o) {
    describe_number(d, "number of batches in a step", (double)o->accumulate);
    describe_number(d, "patience", (double)o->patience);
    describe_digest(d, "rule for validation",
                    DIGEST_NUMBERS(0, (double)o->validate_every, o->monitor, o->min_delta,
                                   o->restore_best, o->validate_first));
    describe_loader(d, "validation data", o->validation);
}

/* The rest of the line that starts with the `prefix` bytes of `line`, or NULL. */
static const char *find_value(const char *text, size_t length, const char *line, size_t prefix,
                              int *said_length) {
    for (const char *at = text, *end; (end = memchr(at, '\n', length - (size_t)(at - text)));
         at = end + 1)
        if ((size_t)(end - at) >= prefix && memcmp(at, line, prefix) == 0) {
            *said_length = (int)MIN((size_t)(end - at) - prefix, (size_t)LONGEST_VALUE);
            return at + prefix;
        }
    return NULL;
}

const char *description_find(const description *d, const char *name) {
    phrase start = phrase_format("%s: ", name);
    int said_length;
    return d->text ? find_value(d->text, d->length, start.text, strlen(start.text), &said_length)
                   : NULL;
}

tn_status description_compare(const description *now, const char *earlier, size_t length) {
    TRY(description_check(now));
    for (const char *line = now->text; line && *line; line = strchr(line, '\n') + 1) {
        int name_length = (int)strcspn(line, ":"), was_length = 0;
        const char *said = line + name_length + 2;
        const char *was = find_value(earlier, length, line, (size_t)(said - line), &was_length);
        int said_length = (int)strcspn(said, "\n");
        if (!was || (was_length == said_length && !memcmp(was, said, (size_t)was_length)))
            continue;
        if (*said == '#')
            return FAIL(TN_ERROR_MISMATCH, "its %.*s was another", name_length, line);
        return FAIL(TN_ERROR_MISMATCH, "its %.*s was %.*s, and is %.*s now", name_length, line,
                    was_length, was, said_length, said);
    }
    return TN_OK;
}
