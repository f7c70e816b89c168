#include "data.h"

#include "console.h"

bool data_is_given(const call *c) {
    return given(c, FLAG_DATA) || given(c, FLAG_TRAIN) || given(c, FLAG_VAL) || given(c, FLAG_TEST);
}

tn_dataset_options data_options(const call *c) {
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

outcome data_open(job *work) {
    const call *c = work->call;
    if (!data_is_given(c))
        return DONE;
    tn_dataset_options options = data_options(c);
    return outcome_of(
        tn_dataset_open(&work->dataset, work->context, text_or_null(c, FLAG_DATA), &options));
}
