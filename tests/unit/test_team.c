// How the team shares tasks among its workers.
#include "base/team.h"

#include "support/near.h"

#include <stdatomic.h>
#include <string.h>

enum { MOST_TASKS = 300, MOST_WORKERS = 7 };

typedef struct {
    atomic_int runs[MOST_TASKS];
    atomic_int false_claims, claims;
} Record;

static struct {
    const Record *record;
    int task;
} last[MOST_WORKERS];

static void record_task(void *context, int task, int worker) {
    Record *record = context;
    record->runs[task]++;
    record->claims += team_follows_on();
    record->false_claims += team_follows_on() && (last[worker].record != record || last[worker].task != task - 1);
    last[worker].record = record, last[worker].task = task;
}

static void every_task_runs_once(void **state) {
    (void)state;
    for (int workers = 1; workers <= MOST_WORKERS; workers += 2)
        for (int count = 0; count < MOST_TASKS; count = 2 * count + 1) {
            Record records[3] = {0};
            const Work works[] = {{record_task, &records[0], count, false},
                                  {record_task, &records[1], 2, false},
                                  {record_task, &records[2], count / 2, true}};
            memset(last, 0, sizeof last);
            team_resize(workers);
            team_run_together("test", works, 3);
            for (int i = 0; i < 3; i++) {
                for (int task = 0; task < MOST_TASKS; task++)
                    assert_int_equal(records[i].runs[task], task < works[i].count);
                assert_int_equal(records[i].false_claims, 0);
            }
        }
}

static void a_lone_worker_follows_on_after_its_first_task(void **state) {
    (void)state;
    Record record = {0};
    team_resize(1);
    team_run("test", 10, record_task, &record);
    assert_int_equal(record.claims, 9);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_task_runs_once),
                                       cmocka_unit_test(a_lone_worker_follows_on_after_its_first_task)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
