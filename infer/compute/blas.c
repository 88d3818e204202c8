/* OpenBLAS maps a large buffer for each thread that is inside it, and if that fails it retries for
 * ever or ends the process. It keeps the buffers, so we have it map them beforehand, each when we
 * have just seen that there is room. */
#include "infer/compute/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "infer/compute/compute.h"

#define LIBRARY "libopenblas.so.0"
#define LIBRARY_BYTES ((size_t)48 << 20)
#define BUFFER_BYTES ((size_t)128 << 20)
/* For what other threads take between our look and its mapping. */
#define MARGIN_BYTES ((size_t)24 << 20)

/* CBLAS fixes these. Without its header, whose place differs by system, building needs nothing. */
enum {
    ROW_MAJOR = 101,
    AS_IT_IS = 111,
    TRANSPOSED = 112
};

static struct {
    pthread_mutex_t lock;
    size_t n_buffers;
    void *(*take_buffer)(int);
    void (*return_buffer)(void *);
    void (*sgemm)(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                  const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                  int c_stride);
} blas = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Nothing else keeps it from starting threads as it loads, and setenv is safe only before ours
 * start. Its OpenMP build reads the second name. */
__attribute__((constructor)) static void forbid_its_threads(void)
{
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("OMP_NUM_THREADS", "1", 1);
}

static int check_room(size_t n_bytes, struct gguf_error *err)
{
    n_bytes += MARGIN_BYTES;
    void *trial = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED)
        return gguf_fail(err, -ENOMEM,
                         "out of memory for OpenBLAS, which maps %zu MiB for each thread of a long "
                         "prompt; raise the memory limit or lower the option threads",
                         BUFFER_BYTES >> 20);
    munmap(trial, n_bytes);
    return 0;
}

static int load(struct gguf_error *err)
{
    /* Some versions map a buffer as they load. */
    int rc = check_room(LIBRARY_BYTES + BUFFER_BYTES, err);
    if (rc < 0)
        return rc;
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    if (library && (blas.take_buffer = dlsym(library, "blas_memory_alloc")) &&
        (blas.return_buffer = dlsym(library, "blas_memory_free")) &&
        (blas.sgemm = dlsym(library, "cblas_sgemm")))
        return 0;
    return gguf_fail(err, -ELIBACC,
                     "cannot load OpenBLAS, which long prompts need for these weights (%s); "
                     "install it: libopenblas0 on Debian, openblas-serial on Fedora",
                     dlerror());
}

static int map_buffers(size_t n_wanted, struct gguf_error *err)
{
    void *held[INFER_MAX_THREADS];
    size_t n_held = 0;
    int rc = 0;
    while (n_held < n_wanted &&
           (n_held < blas.n_buffers || (rc = check_room(BUFFER_BYTES, err)) == 0))
        held[n_held++] = blas.take_buffer(0);
    blas.n_buffers = n_held;
    while (n_held > 0)
        blas.return_buffer(held[--n_held]);
    return rc;
}

int infer_blas_prepare(size_t n_threads, struct gguf_error *err)
{
    pthread_mutex_lock(&blas.lock);
    int rc = blas.sgemm ? 0 : load(err);
    if (rc == 0 && n_threads > blas.n_buffers)
        rc = map_buffers(n_threads, err);
    pthread_mutex_unlock(&blas.lock);
    return rc;
}

void infer_blas_multiply(const struct infer_blas_product *product)
{
    blas.sgemm(ROW_MAJOR, AS_IT_IS, product->is_by_columns ? AS_IT_IS : TRANSPOSED,
               product->n_tokens, product->n_rows, product->n_columns, 1, product->values,
               product->value_stride, product->weights,
               product->is_by_columns ? product->n_rows : product->n_columns, product->adds,
               product->sums, product->n_rows);
}
