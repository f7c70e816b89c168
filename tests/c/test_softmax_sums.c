/* The sums behind perplexity, against the same in double precision. */
#include <math.h>

#include "base/random.h"
#include "metrics/softmax_sums.h"
#include "support/testing.h"

enum {
    MOST_WIDTH = 5000
};

static void check_row(cpu_isa isa, const float *scores, const float *others, int64_t width) {
    double sum = 0, surprise = 0, lead = 0;
    for (int64_t i = 0; i < width; i++)
        sum += exp((double)scores[i]);
    for (int64_t i = 0; i < width; i++)
        if (isfinite(scores[i])) {
            surprise += exp((double)scores[i]) / sum * (log(sum) - scores[i]);
            lead += exp((double)scores[i]) / sum * (scores[i] - others[i]);
        }
    double total = (*ISA_SELECT(isa, log_sum_exp))(scores, width);
    softmax_means mean = (*ISA_SELECT(isa, softmax_means_of))(scores, others, width, (float)total);
    CHECK(fabs(total - log(sum)) < 1e-5 && fabs(mean.surprise - surprise) < 1e-4 &&
              fabs(mean.lead - lead) < 1e-5,
          "a row of %d scores is summed wrongly", (int)width);
}

TEST(rows_of_any_width_and_with_masked_scores_are_summed) {
    static float scores[MOST_WIDTH], others[MOST_WIDTH];
    for (uint64_t trial = 0; trial < 60; trial++) {
        uint64_t width = trial < 20 ? trial + 1 : 1 + random_below(0, trial, MOST_WIDTH);
        for (uint64_t i = 0; i < width; i++) {
            scores[i] = i % 7 == 3 ? -INFINITY : 4 * random_normal(trial, i) - 200;
            others[i] = scores[i] + random_normal(~trial, i) / 10;
        }
        check_row(ISA_PORTABLE, scores, others, (int64_t)width);
        check_row(cpu_isa_detect(), scores, others, (int64_t)width);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_of_any_width_and_with_masked_scores_are_summed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
