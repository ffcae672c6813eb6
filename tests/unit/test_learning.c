// The verdict on learning, for histories that a short run cannot stage.
#include "report/learning.h"

#include "support/near.h"

// The training loss falls, top-1 stays perfect, and the validation loss rises from 0.02 to `last_loss`.
static const char *verdict_for(double last_loss) {
    enum { ROWS = 10 };
    static History history;
    for (int i = 0; i < ROWS; i++) {
        double loss = 1 - 0.05 * i;
        history.steps.rows[i] = history.validations.rows[i] =
            (HistoryRow){{[COLUMN_STEP] = i + 1,
                          [COLUMN_LOSS] = loss,
                          [COLUMN_AVERAGE_LOSS] = loss,
                          [COLUMN_TOP1] = 1,
                          [COLUMN_VALIDATION_LOSS] = 0.02 + (last_loss - 0.02) * i / (ROWS - 1)}};
    }
    history.steps.count = history.validations.count = ROWS;
    char text[1024];
    return judge_learning(&history, (Yardstick){.images = 100, .commonest = 0.3, .least_loss = 0.4}, text, sizeof text);
}

static void the_loss_that_label_smoothing_adds_is_not_overfitting(void **state) {
    (void)state;
    assert_string_equal(verdict_for(0.11), "settled");
    assert_string_equal(verdict_for(0.5), "overfitting");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_loss_that_label_smoothing_adds_is_not_overfitting)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
