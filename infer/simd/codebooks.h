/* The codebooks of the IQ1, IQ2 and IQ3 types, arranged for the kernels. */
#ifndef INFER_SIMD_CODEBOOKS_H
#define INFER_SIMD_CODEBOOKS_H

#include <stddef.h>
#include <stdint.h>

struct infer_codebook {
    /* Eight elements of 2 bits or four of 4 bits: the even ones in the low byte, the odd in the
     * high. */
    uint16_t points[2048];
    size_t n_points;
    /* For infer_codebook_permute, the low bytes of the points and their high ones. */
    _Alignas(64) uint8_t planes[2][1024];
    /* By an element and, in the next bit, its sign. */
    int8_t levels[16];
};

/* IQ1's points are too many for that, but they are sorted: within a stretch of 16, the last four
 * elements change at most once. A byte here is two nibbles, one of each byte of a point. */
struct infer_stretches {
    _Alignas(64) uint8_t low_nibbles[2048];
    uint8_t high_nibbles[2][128]; /* before the change, and after it */
    uint8_t n_before[128];
};

extern struct infer_stretches infer_iq1_stretches;

/* Filled before main starts. The levels of IQ1 are eighths, and its signs are those of a shift. */
extern struct infer_codebook infer_codebook_iq1, infer_codebook_iq2_xxs, infer_codebook_iq2_xs,
    infer_codebook_iq2_s, infer_codebook_iq3_xxs, infer_codebook_iq3_s;

/* With AVX-512 VBMI, replace each 16-bit index by its point. They are aligned to 64 bytes, and
 * n_indices is a multiple of 64. */
void infer_codebook_permute(const struct infer_codebook *codebook, void *indices, size_t n_indices);

#endif
