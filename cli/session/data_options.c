#include "session/data_options.h"

#include "session/tokenizer.h"
#include "terminal/console.h"

bool data_is_given(const command_line *c) {
    return given(c, FLAG_DATA) || given(c, FLAG_TRAIN) || given(c, FLAG_VAL) || given(c, FLAG_TEST);
}

tn_dataset_options data_options(const session *s) {
    const command_line *c = s->arguments;
    tn_dataset_options options;
    tn_dataset_options_init(&options, sizeof options);
    options.train_path = text_or_null(c, FLAG_TRAIN);
    options.validation_path = text_or_null(c, FLAG_VAL);
    options.test_path = text_or_null(c, FLAG_TEST);
    options.label_column = text_or_null(c, FLAG_LABEL);
    options.ignored_columns = c->values[FLAG_IGNORE].texts;
    options.ignored_column_count = c->values[FLAG_IGNORE].text_count;
    options.model = s->model;
    options.tokenizer = text_or_null(c, FLAG_TOKENIZER);
    const tn_shape *sample = shape_or_null(c, FLAG_INPUT_SHAPE);
    options.most_tokens = sample && sample->rank == 1 ? (size_t)sample->dims[0] : 0;
    tokenizer_attach(&options);
    return options;
}

outcome data_open(session *s) {
    const command_line *c = s->arguments;
    if (!data_is_given(c))
        return DONE;
    tn_dataset_options options = data_options(s);
    return outcome_of(
        tn_dataset_open(&s->dataset, s->context, text_or_null(c, FLAG_DATA), &options));
}
