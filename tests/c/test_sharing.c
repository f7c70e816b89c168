/* Clones share the values of their parameters, and no caller can tell. */
#include "base/random.h"
#include "model/model.h"
#include "support/sample_model.h"
#include "support/testing.h"

enum {
    SLOTS = 5,
    TURNS = 400
};

/* A model, and what the first value of each of its first two parameters should be. */
typedef struct slot {
    tn_model *model;
    float expected[2];
} slot;

static void take_turn(slot *slots, uint64_t key) {
    slot *own = &slots[random_below(key, 0, SLOTS)];
    const slot *other = &slots[random_below(key, 1, SLOTS)];
    size_t index = random_below(key, 2, 2);
    uint64_t action = random_below(key, 3, 4);
    if (action < 2 && other->model) {
        slot copy = *other;
        ASSERT_OK(tn_model_clone(&copy.model, other->model));
        assert_ptr_equal(copy.model->store.items[index]->values,
                         other->model->store.items[index]->values);
        tn_model_free(own->model);
        *own = copy;
    } else if (action == 2 && own->model) {
        parameter_edit(own->model->store.items[index])[0] += 1;
        own->expected[index] += 1;
    } else if (action == 3 && other->model && other != own) {
        tn_model_free(own->model);
        own->model = NULL;
    }
}

TEST(clones_keep_their_own_values_whatever_the_others_do) {
    tn_context *context = context_with_threads(1);
    for (int form = 0; form < FORM_COUNT; form++) {
        slot slots[SLOTS] = {{sample_model_new(context, (model_form)form)}};
        for (size_t k = 0; k < 2; k++)
            slots[0].expected[k] = slots[0].model->store.items[k]->values[0];
        for (uint64_t turn = 0; turn < TURNS; turn++) {
            take_turn(slots, random_bits((uint64_t)form, turn));
            for (const slot *s = slots; s < slots + SLOTS; s++)
                for (size_t k = 0; s->model && k < 2; k++)
                    CHECK(s->model->store.items[k]->values[0] == s->expected[k],
                          "form %d, turn %d: a model has another's value", form, (int)turn);
        }
        for (slot *s = slots; s < slots + SLOTS; s++)
            tn_model_free(s->model);
    }
    tn_context_free(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clones_keep_their_own_values_whatever_the_others_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
