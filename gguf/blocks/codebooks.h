/* The codebooks of the IQ types, which are constants of the format. An entry is a point of eight
 * elements in 2 bits each, or of four in 3 bits each, first element lowest. A field is an index
 * into the type's levels. */
#ifndef GGUF_BLOCKS_CODEBOOKS_H
#define GGUF_BLOCKS_CODEBOOKS_H

#include <stdint.h>

extern const uint16_t gguf_iq1_points[2048];
extern const uint16_t gguf_iq2_xxs_points[256];
extern const uint16_t gguf_iq2_xs_points[512];
extern const uint16_t gguf_iq2_s_points[1024];
extern const uint16_t gguf_iq3_xxs_points[256];
extern const uint16_t gguf_iq3_s_points[512];

extern const int8_t gguf_iq2_levels[4];
extern const int8_t gguf_iq3_xxs_levels[8];
extern const int8_t gguf_iq3_s_levels[8];

#endif
