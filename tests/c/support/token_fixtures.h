/* A model that takes tokens, and a tokenizer, for the jobs and the fuzz targets. */
#ifndef SUPPORT_TOKEN_FIXTURES_H
#define SUPPORT_TOKEN_FIXTURES_H

#include <string.h>

#include <thinnet/data.h>

#include "base/checked.h"
#include "model/model.h"

enum {
    FIXTURE_VOCABULARY = 24,
    FIXTURE_WIDTH = 4,
    FIXTURE_TOKENS = 8
};

static inline tn_status add_fixture_port(edge **out, graph *g, edge_list *list, const char *name,
                                         tn_dtype dtype, tn_shape shape) {
    TRY(graph_add_edge(out, g, name));
    (*out)->dtype = dtype;
    (*out)->shape = shape;
    return edge_list_append(list, *out);
}

static inline tn_status fill_token_graph(graph *g, int64_t scores) {
    float numbers[FIXTURE_VOCABULARY * FIXTURE_WIDTH];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)(i * 7 % 11) / 10;
    edge *ids, *mask, *table, *head, *rows, *logits;
    node *n;
    TRY(add_fixture_port(&ids, g, &g->inputs, "input_ids", TN_INT64, SHAPE(-1, -1)));
    TRY(add_fixture_port(&mask, g, &g->inputs, "attention_mask", TN_INT64, SHAPE(-1, -1)));
    TRY(add_fixture_port(&logits, g, &g->outputs, "logits", TN_FLOAT32, SHAPE(-1, -1, scores)));
    tn_tensor t = {TN_FLOAT32, TN_DEVICE_CPU, SHAPE(FIXTURE_VOCABULARY, FIXTURE_WIDTH), numbers};
    TRY(graph_add_initializer(&table, g, "table", &t));
    t.shape = SHAPE(FIXTURE_WIDTH, scores);
    TRY(graph_add_initializer(&head, g, "head", &t));
    TRY(graph_add_edge(&rows, g, "rows"));
    TRY(graph_add_node(&n, g, NULL, "Gather", NULL, (edge *[]){table, ids}, 2, &rows, 1));
    return graph_add_node(&n, g, NULL, "MatMul", NULL, (edge *[]){rows, head}, 2, &logits, 1);
}

/* With FIXTURE_VOCABULARY `scores` for each token it is a language model. */
static inline tn_status new_token_model(tn_model **out, tn_context *context, int64_t scores) {
    graph *g;
    TRY(graph_new(&g));
    tn_status status = fill_token_graph(g, scores);
    if (status != TN_OK) {
        graph_free(g);
        return status;
    }
    return model_from_graph(out, context, g, "the model");
}

/* A token for each of a text's first few bytes. */
static inline tn_status tokenize_by_length(const char *file, const char *const *texts,
                                           const char *const *pairs, size_t count,
                                           size_t most_tokens, tn_tokens *results, void *payload) {
    static const int32_t ids[FIXTURE_TOKENS] = {3, 1, 4, 15, 9, 2, 6, 23}, types[FIXTURE_TOKENS];
    (void)file, (void)payload;
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(texts[i]) + (pairs[i] ? strlen(pairs[i]) : 0);
        length = MIN(length, most_tokens ? MIN(most_tokens, FIXTURE_TOKENS) : FIXTURE_TOKENS);
        results[i] = (tn_tokens){length, ids, types};
    }
    return TN_OK;
}

/* Any file that can be read does for this tokenizer's. */
static inline tn_dataset_options text_fixture_options(const tn_model *model, const char *file) {
    tn_dataset_options options;
    tn_dataset_options_init(&options, sizeof options);
    options.model = model;
    options.tokenizer = file;
    options.tokenize = tokenize_by_length;
    options.most_tokens = FIXTURE_TOKENS - 2;
    return options;
}

#endif
