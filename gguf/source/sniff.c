/* Tells what a file is from its first bytes. */
#include "gguf/source/sniff.h"

#include <strings.h>

#include "gguf/text/lines.h"

#define GET_AGAIN "download a GGUF build of the model"
#define CONVERT "convert the model's folder with llama.cpp's convert_hf_to_gguf.py, or " GET_AGAIN
#define CONVERT_OLD "convert it with llama.cpp's convert_llama_ggml_to_gguf.py, or " GET_AGAIN
#define USE_LINK                                                                                   \
    "check your login and the address (on Hugging Face it needs /resolve/, not /blob/), and "      \
    "download it again"

struct signature {
    size_t offset;
    const char *magic;
    const char *what;
    const char *remedy;
};

static const struct signature binary_signatures[] = {
    {0, "lmgg", "in the older GGML format", CONVERT_OLD},
    {0, "fmgg", "in the older GGMF format", CONVERT_OLD},
    {0, "tjgg", "in the older GGJT format", CONVERT_OLD},
    {0, "algg", "a LoRA adapter in the older GGLA format",
     "convert the original adapter with llama.cpp's convert_lora_to_gguf.py"},
    {0, "nsgg", "a session that llama.cpp saved", "name the model that it was made with"},
    {0, "qsgg", "a sequence state that llama.cpp saved", "name the model that it was made with"},
    {0, "MZqFpD", "a llamafile, a program with a model inside", "take the model out with `unzip`"},
    {0, "jartsr", "a llamafile, a program with a model inside", "take the model out with `unzip`"},
    {0, "PK\x03\x04", "a zip archive or a PyTorch checkpoint",
     "unpack it with `unzip` if it holds a GGUF file; otherwise " CONVERT},
    {8, "{\"", "a safetensors file",
     "name its folder, which also needs config.json and the tokenizer"},
    {0, "\x80\x02", "a PyTorch checkpoint (a pickle)", CONVERT},
    {0, "\x80\x03", "a PyTorch checkpoint (a pickle)", CONVERT},
    {0, "\x80\x04", "a PyTorch checkpoint (a pickle)", CONVERT},
    {0, "\x80\x05", "a PyTorch checkpoint (a pickle)", CONVERT},
    {0, "\x89HDF", "an HDF5 (Keras) file", GET_AGAIN},
    {0, "\x93NUMPY", "a numpy array", GET_AGAIN},
    {4, "TFL3", "a TensorFlow Lite model", GET_AGAIN},
    {0, "\x1f\x8b", "compressed with gzip", "unpack it with `gunzip`"},
    {0, "\x28\xb5\x2f\xfd", "compressed with Zstandard", "unpack it with `unzstd`"},
    {0,
     "\xfd"
     "7zXZ",
     "compressed with xz", "unpack it with `unxz`"},
    {0, "BZh", "compressed with bzip2", "unpack it with `bunzip2`"},
    {0, "7z\xbc\xaf", "a 7-Zip archive", "unpack it with `7z x`"},
    {0, "Rar!", "a RAR archive", "unpack it with `unrar x`"},
    {257, "ustar", "a tar archive", "unpack it with `tar xf`"},
    {8, "Mac OS X", "the attributes that macOS keeps beside a file", "name the file without `._`"},
};

/* Matched in any letter case, after a byte-order mark and blanks. */
static const struct signature text_signatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer",
     "run `git lfs pull` in its repository, or download the file itself"},
    {0, "/annex/objects/", "a git-annex pointer", "run `git annex get` on it"},
    {0, "<!doctype", "a saved web page", USE_LINK},
    {0, "<html", "a saved web page", USE_LINK},
    {0, "<?xml", "a server's XML reply, most likely an error", USE_LINK},
    {0, "{\"error", "a server's error message", USE_LINK},
    {0, "{\"schemaVersion", "an Ollama or container manifest",
     "name the largest blob that it lists"},
    {0, "Found. Redirecting", "a server's redirection", "download it again with `curl -L`"},
    {0, "Temporary Redirect", "a server's redirection", "download it again with `curl -L`"},
    {0, "Entry not found", "a server's error message", USE_LINK},
    {0, "Invalid username or password", "a server's error message", USE_LINK},
    {0, "Access to model", "a server's refusal",
     "accept the model's terms, log in and download it again"},
};

static const struct signature *match(const struct signature *signatures, size_t n_signatures,
                                     struct gguf_str start,
                                     int (*compare)(const char *, const char *, size_t))
{
    for (const struct signature *row = signatures; row < signatures + n_signatures; row++) {
        size_t n_bytes = strlen(row->magic);
        if (start.n_bytes >= row->offset + n_bytes &&
            compare(start.bytes + row->offset, row->magic, n_bytes) == 0)
            return row;
    }
    return NULL;
}

static bool is_all_zeros(struct gguf_str start)
{
    return start.bytes[0] == 0 && memcmp(start.bytes, start.bytes + 1, start.n_bytes - 1) == 0;
}

static bool is_text(struct gguf_str start)
{
    for (size_t i = 0; i < start.n_bytes; i++) {
        unsigned char byte = start.bytes[i];
        if (byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return false;
    }
    return true;
}

int gguf_sniff(struct gguf_str start, struct gguf_error *err)
{
    if (start.n_bytes == 0)
        return gguf_fail(err, -EMEDIUMTYPE, "the file is empty; download it again");
    if (is_all_zeros(start))
        return gguf_fail(err, -EMEDIUMTYPE,
                         "the file starts with zeros, as an unfinished download does, and is not "
                         "GGUF; let the download finish, or start it again");
    struct gguf_str text = start;
    const struct signature *found = NULL;
    if (gguf_lines_start(&text, NULL) == 0)
        found =
            match(text_signatures, GGUF_COUNT(text_signatures), gguf_str_trim(text), strncasecmp);
    if (!found && is_text(start)) {
        struct gguf_str line = {"", 0};
        gguf_line_next(&text, &line);
        return gguf_fail(err, -EMEDIUMTYPE,
                         "this is text that starts %s, not a GGUF model; check the path, or "
                         "download it again",
                         gguf_quote(line).text);
    }
    if (!found)
        found = match(binary_signatures, GGUF_COUNT(binary_signatures), start, strncmp);
    if (found)
        return gguf_fail(err, -EMEDIUMTYPE, "this is %s, not a GGUF model; %s", found->what,
                         found->remedy);
    return gguf_fail(err, -EMEDIUMTYPE,
                     "this is not a GGUF model, for it starts with %s instead of 'GGUF'; check the "
                     "path, and if it is one piece of a model, put the others beside it",
                     gguf_quote((struct gguf_str){start.bytes, GGUF_MIN(start.n_bytes, 4)}).text);
}
