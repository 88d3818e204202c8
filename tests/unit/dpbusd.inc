/* vpdpbusd as Intel's manual defines it: each lane gains the four products of its unsigned bytes
 * in one operand and its signed bytes in the other, with no saturation. */
typedef unsigned unsigned_lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef int signed_lanes __attribute__((vector_size(VECTOR_BYTES)));

static __attribute__((noinline)) unsigned_lanes dpbusd(unsigned_lanes sum, unsigned_lanes a,
                                                       unsigned_lanes b)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 255) * (unsigned_lanes)((signed_lanes)(b << (24 - shift)) >> 24);
    return sum;
}

#define VEC_DPBUSD(sum, a, b) dpbusd((unsigned_lanes)(sum), (unsigned_lanes)(a), (unsigned_lanes)(b))
