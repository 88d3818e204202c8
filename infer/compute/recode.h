/* Moving bits within a block, for the types whose own order would cost the kernels too much. */
#ifndef INFER_COMPUTE_RECODE_H
#define INFER_COMPUTE_RECODE_H

#include <stdbool.h>
#include <stdint.h>

/* Rearrange a block that is in host order, or with `undoes`, put it back as it was. */
typedef void infer_recode_fn(uint8_t *block, bool undoes);

infer_recode_fn infer_recode_q1_0, infer_recode_q2_0, infer_recode_iq2_xxs, infer_recode_iq2_xs,
    infer_recode_iq2_s, infer_recode_iq3_xxs, infer_recode_iq3_s;

#endif
