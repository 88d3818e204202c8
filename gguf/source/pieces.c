/* The names of byte-cut pieces. A name alone proves nothing, since model.gguf.1 and model.gguf.bak
 * are usually whole copies: no piece but the first may start as a GGUF does. */
#include "gguf/source/pieces.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define SEPARATORS "._-"
#define MAX_LETTERS 3
#define MAX_DIGITS 9

struct piece_name {
    struct gguf_str before, after; /* the path on either side of the counter */
    bool counts_in_letters;
    int width;
    uint64_t counter;
    uint64_t n_pieces; /* 0 if the name does not say */
    bool is_explicit;  /* nothing but a piece would be named so */
};

static const char *skip_separator(const char *at)
{
    return at + (*at && strchr(SEPARATORS, *at));
}

static bool skip_word(const char **at, const char *word)
{
    if (strncasecmp(*at, word, strlen(word)) != 0)
        return false;
    *at = skip_separator(*at + strlen(word));
    return true;
}

static bool skip_keyword(const char **at)
{
    return skip_word(at, "part") || skip_word(at, "split") || skip_word(at, "chunk");
}

/* A counter, perhaps "of" and a total, perhaps ".gguf", and the end. */
static bool parse_counter(const char *path, const char *at, bool has_keyword,
                          struct piece_name *out)
{
    size_t n_digits = strspn(at, DIGITS), n_letters = strspn(at, LETTERS);
    size_t width = n_digits + n_letters;
    if (width == 0 || n_digits > MAX_DIGITS || n_letters > MAX_LETTERS)
        return false;
    *out = (struct piece_name){
        .before = {path, at - path},
        .after = gguf_str_of(at + width),
        .counts_in_letters = n_letters > 0,
        .width = (int)width,
        .is_explicit = has_keyword || n_letters == 1 || (n_digits > 1 && at[0] == '0'),
    };
    for (size_t i = 0; i < width; i++)
        out->counter =
            n_letters ? out->counter * 26 + (at[i] - 'a') : out->counter * 10 + (at[i] - '0');
    const char *rest = skip_separator(at + width);
    if (n_digits > 0 && skip_word(&rest, "of") && strspn(rest, DIGITS) > 0) {
        out->n_pieces = strtoull(rest, NULL, 10);
        out->is_explicit = true;
        rest = skip_separator(rest + strspn(rest, DIGITS));
    }
    return *rest == '\0' || strcasecmp(rest, "gguf") == 0;
}

/* The counter follows a keyword, or ".gguf". */
static bool parse_name(const char *path, struct piece_name *out)
{
    for (const char *start = basename(path); *start; start++) {
        const char *at = start + 1;
        if (!strchr(SEPARATORS, *start))
            continue;
        bool has_extension = skip_word(&at, "gguf");
        bool has_keyword = skip_keyword(&at);
        if ((has_extension || has_keyword) && parse_counter(path, at, has_keyword, out))
            return true;
    }
    return false;
}

/* NULL only if memory runs out. */
static char *format_name(const struct piece_name *name, uint64_t counter)
{
    struct gguf_buf path = {0};
    gguf_buf_put(&path, name->before);
    if (name->counts_in_letters) {
        char letters[MAX_LETTERS];
        for (int i = name->width; i-- > 0; counter /= 26)
            letters[i] = LETTERS[counter % 26];
        /* Past "zz" a longer name, rather than "aa" again. */
        gguf_buf_puts(&path, counter > 0 ? "z" : "");
        gguf_buf_append(&path, letters, name->width);
    } else {
        gguf_buf_printf(&path, "%0*" PRIu64, name->width, counter);
    }
    gguf_buf_put(&path, name->after);
    if (path.failed)
        gguf_buf_free(&path);
    return path.bytes;
}

static bool exists(const struct piece_name *name, uint64_t counter)
{
    char *path = format_name(name, counter);
    bool found = path && access(path, F_OK) == 0;
    free(path);
    return found;
}

static bool starts_as_gguf(const char *path)
{
    char magic[4] = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool was_read = pread(fd, magic, sizeof magic, 0) == sizeof magic;
    close(fd);
    return was_read && (memcmp(magic, "GGUF", 4) == 0 || memcmp(magic, "FUGG", 4) == 0);
}

/* Numbers start at 0 or 1, and "10" may follow "09" or "9". Settles the width. */
static bool find_first(struct piece_name *name, uint64_t *first)
{
    *first = 0;
    if (name->counts_in_letters)
        return exists(name, 0);
    struct piece_name unpadded = *name;
    unpadded.width = 1;
    bool has_zero = name->before.bytes[name->before.n_bytes] == '0';
    for (; *first <= 1; ++*first)
        if (exists(name, *first))
            return true;
    for (*first = 0; *first <= 1 && !has_zero; ++*first)
        if (exists(&unpadded, *first)) {
            *name = unpadded;
            return true;
        }
    *first = 1;
    return false;
}

static int fail_missing(const struct piece_name *name, uint64_t counter, const char *path,
                        struct gguf_error *err)
{
    char *missing = format_name(name, counter);
    if (!missing)
        return gguf_fail_memory(err);
    gguf_error_set(err,
                   "%s is one piece of a model, and the piece %s is missing; download it into the "
                   "same folder",
                   path, basename(missing));
    free(missing);
    return -ENOENT;
}

/* Without a total in the name, piece 1 may be the first or the second. */
static int check_start(const struct piece_name *name, const char *first_path,
                       struct gguf_error *err)
{
    if (!name->is_explicit || name->n_pieces > 0 || starts_as_gguf(first_path))
        return 0;
    char *missing = format_name(name, 0);
    if (!missing)
        return gguf_fail_memory(err);
    gguf_error_set(err,
                   "%s does not start a model, so it is damaged or the piece %s is missing; "
                   "download that into the same folder",
                   first_path, basename(missing));
    free(missing);
    return -ENOENT;
}

static void find_short_piece(struct gguf_pieces *pieces)
{
    off_t smallest = INT64_MAX, largest = 0;
    const char *smallest_path = NULL;
    for (size_t i = 0; i < pieces->n_paths; i++) {
        struct stat status;
        if (stat(pieces->paths[i], &status) < 0)
            continue;
        largest = GGUF_MAX(largest, status.st_size);
        if (i + 1 < pieces->n_paths && status.st_size < smallest) {
            smallest = status.st_size;
            smallest_path = pieces->paths[i];
        }
    }
    pieces->short_path = smallest < largest ? smallest_path : NULL;
}

static int collect(const struct piece_name *name, uint64_t first, struct gguf_pieces *out,
                   struct gguf_error *err)
{
    size_t n_found = 1;
    size_t n_allowed =
        name->n_pieces > 0 ? GGUF_MIN(name->n_pieces, GGUF_MAX_PIECES) : GGUF_MAX_PIECES;
    while (n_found < n_allowed && exists(name, first + n_found))
        n_found++;
    out->paths = calloc(n_found, sizeof *out->paths);
    if (!out->paths)
        return gguf_fail_memory(err);
    for (out->n_paths = 0; out->n_paths < n_found; out->n_paths++)
        if (!(out->paths[out->n_paths] = format_name(name, first + out->n_paths)))
            return gguf_fail_memory(err);
    if (n_found != name->n_pieces && !(out->next_path = format_name(name, first + n_found)))
        return gguf_fail_memory(err);
    find_short_piece(out);
    return 0;
}

int gguf_pieces_find(const char *path, struct gguf_pieces *out, struct gguf_error *err)
{
    *out = (struct gguf_pieces){0};
    struct piece_name name;
    uint64_t first;
    if (!parse_name(path, &name) || access(path, F_OK) < 0)
        return 0;
    bool has_magic = starts_as_gguf(path);
    bool has_first = find_first(&name, &first);
    if (has_magic && (!has_first || name.counter != first))
        return 0;
    if (!has_first)
        return name.is_explicit && name.counter > first ? fail_missing(&name, first, path, err) : 0;

    int rc = collect(&name, first, out, err);
    if (rc == 0 && first == 1 && out->n_paths > 1)
        rc = check_start(&name, out->paths[0], err);
    if (rc < 0)
        return rc;
    bool is_reached = name.counter - first < out->n_paths;
    if (!is_reached && name.is_explicit && out->next_path)
        return fail_missing(&name, first + out->n_paths, path, err);
    if (!is_reached || (out->n_paths > 1 ? starts_as_gguf(out->paths[1]) : !name.is_explicit))
        gguf_pieces_free(out);
    return 0;
}

void gguf_pieces_free(struct gguf_pieces *pieces)
{
    for (size_t i = 0; i < pieces->n_paths; i++)
        free(pieces->paths[i]);
    free((void *)pieces->paths);
    free(pieces->next_path);
    *pieces = (struct gguf_pieces){0};
}
