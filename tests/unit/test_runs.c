/* Lists of runs against a position for each byte. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "gguf/base/runs.h"

enum {
    N_BYTES = 60
};

static void assert_same(const struct gguf_runs *runs, const uint64_t *positions)
{
    size_t n_runs = 0;
    for (uint64_t at = 0; at < N_BYTES; at++) {
        struct gguf_run run = gguf_runs_at(runs, at, N_BYTES);
        uint64_t step = positions[at] != GGUF_GAP, end = at + 1;
        while (end < N_BYTES && positions[end] == positions[end - 1] + step &&
               (positions[end] != GGUF_GAP) == step)
            end++;
        assert_true(run.offset == at && run.position == positions[at] && run.n_bytes == end - at);
        n_runs += step && run.n_bytes == 1;
    }
    assert_int_equal(runs->count, n_runs);
}

static void random_puts_split_and_join_runs(void **state)
{
    (void)state;
    unsigned seed = 1;
    struct gguf_runs runs = {0};
    uint64_t positions[N_BYTES];
    memset(positions, 0xff, sizeof positions);
    for (int i = 0; i < 5000; i++) {
        uint64_t offset = rand_r(&seed) % N_BYTES, n_bytes = rand_r(&seed) % 9,
                 origin = rand_r(&seed) % 4;
        struct gguf_run run = {offset, GGUF_MIN(n_bytes, N_BYTES - offset),
                               origin ? 1000 * origin + offset : GGUF_GAP};
        assert_int_equal(gguf_runs_put(&runs, run, NULL), 0);
        for (size_t j = 0; j < run.n_bytes; j++)
            positions[offset + j] = origin ? run.position + j : GGUF_GAP;
        assert_same(&runs, positions);
    }
    gguf_runs_free(&runs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_puts_split_and_join_runs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
