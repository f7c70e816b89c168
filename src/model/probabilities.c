#include "model/model.h"
#include "onnx/facts.h"

static bool keeps_values(const node *n) {
    int64_t type = node_is(n, "Cast") ? node_int(n, "to", 0) : TN_UNDEFINED;
    return type == TN_FLOAT16 || type == TN_FLOAT32 || type == TN_FLOAT64 ||
           node_is_any(n, "Identity Dropout Flatten Reshape Squeeze Transpose Unsqueeze");
}

bool tn_model_gives_probabilities(const tn_model *model, size_t output) {
    if (output >= tn_model_output_count(model))
        return false;
    const node *n = model->graph->outputs.items[output]->producer;
    while (keeps_values(n) && node_input(n, 0))
        n = n->inputs[0]->producer;
    return node_is_any(n, "Sigmoid Softmax");
}
