/* ONNX Runtime's DynamicQuantizeLSTM, which its quantize_dynamic() writes. */
#ifndef ONNX_READ_RECURRENT_H
#define ONNX_READ_RECURRENT_H

#include "graph/graph.h"

/* Makes each an LSTM whose weights come from a DequantizeLinear. That does not round the inputs and
 * states, as the runtime's kernel does. One whose integers are not stored stays as it is. */
tn_status read_integer_lstms(graph *g);

#endif
