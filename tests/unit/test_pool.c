/* The thread pool, and the choice of a kernel set. */
#include <dirent.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>

#include "infer/compute/compute.h"

#define MAX_TASKS 50
#define N_THREADS 5

/* Plain memory, so that ThreadSanitizer checks the ordering that the pool promises. */
struct tally {
    int by_task[MAX_TASKS];
    int by_thread[N_THREADS];
};

static void count_task(void *context, size_t index, size_t thread)
{
    struct tally *tally = context;
    tally->by_task[index]++;
    tally->by_thread[thread]++;
    if (index % 7 == 6 && thread == 0)
        sched_yield(); /* let others in, even on one core */
}

static void every_task_runs_once(void **state)
{
    (void)state;
    for (size_t n_threads = 1; n_threads <= N_THREADS; n_threads += 2) {
        struct infer_compute *compute;
        assert_int_equal(infer_compute_new(n_threads, NULL, &compute, NULL), 0);
        for (size_t round = 0; round < 200; round++) {
            struct tally tally = {0};
            size_t n_tasks = round * 13 % MAX_TASKS, n_run = 0;
            infer_parallel(compute, n_tasks, count_task, &tally);
            for (size_t i = 0; i < MAX_TASKS; i++)
                assert_int_equal(tally.by_task[i], i < n_tasks);
            for (size_t i = 0; i < n_threads; i++)
                n_run += tally.by_thread[i];
            assert_int_equal(n_run, n_tasks);
        }
        infer_compute_free(compute);
    }
}

/* Returns only if all the tasks run at the same time. */
static void meet_task(void *context, size_t index, size_t thread)
{
    (void)index, (void)thread;
    atomic_int *n_arrived = context;
    for (++*n_arrived; *n_arrived < N_THREADS;)
        sched_yield();
}

static int count_running_threads(void)
{
    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    int n_running = 0;
    for (struct dirent *entry; (entry = readdir(threads));) {
        char path[300], line[300];
        snprintf(path, sizeof path, "/proc/self/task/%s/stat", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "r");
        if (file) {
            n_running += fgets(line, sizeof line, file) && strstr(line, ") R ");
            fclose(file);
        }
    }
    closedir(threads);
    return n_running;
}

static void idle_workers_fall_asleep_and_all_wake_again(void **state)
{
    (void)state;
    struct infer_compute *compute;
    assert_int_equal(infer_compute_new(N_THREADS, NULL, &compute, NULL), 0);
    alarm(60); /* either failure would be a hang */
    for (int round = 0; round < 3; round++) {
        atomic_int n_arrived = 0;
        infer_parallel(compute, N_THREADS, meet_task, &n_arrived);
        while (count_running_threads() > 1)
            sched_yield();
    }
    alarm(0);
    infer_compute_free(compute);
}

static void kernel_sets_are_chosen_by_name(void **state)
{
    (void)state;
    struct infer_compute *compute;
    const char *last = NULL;
    for (size_t i = 0; infer_isa_name(i); i++) {
        last = infer_isa_name(i);
        assert_int_equal(infer_compute_new(1, last, &compute, NULL), 0);
        assert_string_equal(infer_compute_isa(compute), last);
        infer_compute_free(compute);
    }
    assert_string_equal(last, "portable");
    assert_int_equal(infer_compute_new(0, "Auto", &compute, NULL), 0);
    assert_string_equal(infer_compute_isa(compute), infer_isa_name(0));
    assert_int_equal(infer_compute_threads(compute), infer_default_threads());
    infer_compute_free(compute);

    struct gguf_error err;
    assert_int_equal(infer_compute_new(1, "mmx", &compute, &err), -EINVAL);
    assert_true(strstr(err.message, "'mmx'") && strstr(err.message, ", portable"));
    assert_int_equal(infer_compute_new(INFER_MAX_THREADS + 1, NULL, &compute, NULL), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(idle_workers_fall_asleep_and_all_wake_again),
        cmocka_unit_test(kernel_sets_are_chosen_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
