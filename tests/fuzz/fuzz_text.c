#include "../c/support/token_fixtures.h"
#include "support/fixtures.h"

static void draw(const tn_dataset *dataset, const tn_model *model) {
    tn_loader_options options;
    tn_loader_options_init(&options, sizeof options);
    options.split = tn_dataset_eval_split(dataset);
    options.batch = 3;
    options.shuffle = options.trims_padding = true;
    tn_loader *loader;
    const tn_batch *batch;
    if (!succeeds(tn_loader_new(&loader, dataset, model, &options)))
        return;
    for (size_t i = 0; i < MIN(tn_loader_batch_count(loader), 8); i++)
        succeeds(tn_loader_next(loader, &batch));
    tn_loader_free(loader);
}

void target_run(byte_span input) {
    static const char *const names[] = {"text.jsonl", "text.csv", "text.tsv", "text.txt"};
    static tn_model *models[2];
    if (!models[0]) {
        must(new_token_model(&models[0], context, 3));
        must(new_token_model(&models[1], context, FIXTURE_VOCABULARY));
    }
    bool is_json = input.size && (*input.data == '{' || *input.data == '[');
    path_text path = write_scratch(names[is_json ? 0 : 1 + input.size % 3], input);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        tn_dataset_options options = text_fixture_options(models[i], path.text);
        tn_dataset *dataset;
        if (succeeds(input.size % 5
                         ? tn_dataset_open(&dataset, context, path.text, &options)
                         : tn_dataset_open_unlabelled(&dataset, context, &(const char *){path.text},
                                                      1, &options))) {
            draw(dataset, models[i]);
            tn_dataset_free(dataset);
        }
    }
}
