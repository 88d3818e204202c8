/* Usage: read_tensor MOUNT NAME
 * Prints an F32 tensor with no GGUF parser: info/tensors.tsv says where it is in model.gguf, which
 * is one file in this machine's byte order however the model is stored.
 * Build: cc -o read_tensor read_tensor.c */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum column {
    NAME,
    TYPE,
    SHAPE,
    BYTES,
    OFFSET,
    N_COLUMNS
};

static FILE *open_in(const char *mount, const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", mount, name);
    FILE *file = fopen(path, "rb");
    if (!file)
        perror(path);
    return file;
}

/* A cell may be empty, which rules out strtok. */
static int split_row(char *line, char **cells)
{
    for (int i = 0; i < N_COLUMNS; i++) {
        cells[i] = line;
        line = strchr(line, '\t');
        if (!line)
            return 0;
        *line++ = '\0';
    }
    return 1;
}

static int print_floats(const char *mount, long offset, long n_floats)
{
    FILE *model = open_in(mount, "model.gguf");
    if (!model)
        return 1;
    float value;
    if (fseek(model, offset, SEEK_SET) == 0)
        for (; n_floats > 0 && fread(&value, sizeof value, 1, model) == 1; n_floats--)
            printf("%.9g\n", value);
    if (n_floats > 0)
        fprintf(stderr, "the tensor cannot be read; see %s/errors\n", mount);
    fclose(model);
    return n_floats > 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: read_tensor MOUNT NAME\n");
        return 2;
    }
    FILE *table = open_in(argv[1], "info/tensors.tsv");
    if (!table)
        return 1;
    char line[4096], *cells[N_COLUMNS];
    int found = 0;
    while (!found && fgets(line, sizeof line, table))
        found = split_row(line, cells) && strcmp(cells[NAME], argv[2]) == 0 &&
                strcmp(cells[TYPE], "F32") == 0;
    fclose(table);
    if (!found) {
        fprintf(stderr, "the model has no F32 tensor named %s\n", argv[2]);
        return 1;
    }
    return print_floats(argv[1], strtol(cells[OFFSET], NULL, 10),
                        strtol(cells[BYTES], NULL, 10) / (long)sizeof(float));
}
