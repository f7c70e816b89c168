#include "session/data_options.h"

#include "terminal/console.h"

bool data_is_given(const command_line *c) {
    return given(c, FLAG_DATA) || given(c, FLAG_TRAIN) || given(c, FLAG_VAL) || given(c, FLAG_TEST);
}

tn_dataset_options data_options(const command_line *c) {
    tn_dataset_options options;
    tn_dataset_options_init(&options, sizeof options);
    options.train_path = text_or_null(c, FLAG_TRAIN);
    options.validation_path = text_or_null(c, FLAG_VAL);
    options.test_path = text_or_null(c, FLAG_TEST);
    options.label_column = text_or_null(c, FLAG_LABEL);
    options.ignored_columns = c->values[FLAG_IGNORE].texts;
    options.ignored_column_count = c->values[FLAG_IGNORE].text_count;
    return options;
}

outcome data_open(session *s) {
    const command_line *c = s->arguments;
    if (!data_is_given(c))
        return DONE;
    tn_dataset_options options = data_options(c);
    return outcome_of(
        tn_dataset_open(&s->dataset, s->context, text_or_null(c, FLAG_DATA), &options));
}
