/* Usage: decode_blocks TYPE_ID. Little-endian blocks in, little-endian floats out. */
#include <stdio.h>
#include <stdlib.h>

#include "gguf/blocks/types.h"

int main(int argc, char **argv)
{
    const struct gguf_type *type = argc == 2 ? gguf_type_find(atoi(argv[1])) : NULL;
    if (!type)
        return 2;
    char block[GGUF_MAX_BLOCK_BYTES];
    float values[GGUF_MAX_BLOCK_ELEMS];
    while (fread(block, type->block_bytes, 1, stdin) == 1) {
        if (GGUF_HOST_ORDER == GGUF_BIG)
            gguf_type_swap(type, block, 1);
        type->dequantize(block, values, 1);
        if (GGUF_HOST_ORDER == GGUF_BIG)
            gguf_type_swap(gguf_type_find(GGUF_F32), values, type->block_elems);
        fwrite(values, sizeof *values, type->block_elems, stdout);
    }
    return 0;
}
