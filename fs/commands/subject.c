/* The set-up that run, tokenize, render, perplexity and bench share. */
#include "fs/commands/subject.h"

#include <stdio.h>

#include "fs/tree/infer.h"
#include "gguf/store/store.h"
#include "gguf/text/text.h"

int fs_with_subject(const struct fs_call *call,
                    int (*work)(struct fs_subject *subject, struct gguf_error *err),
                    struct gguf_error *err)
{
    struct infer_options *options;
    int rc = fs_infer_options(call->options, &options, err);
    if (rc < 0)
        return rc;
    struct fs_subject subject = {.call = call, .options = options};
    struct fs_tree *tree;
    rc = fs_tree_open(call->model_path, call->options, &tree, err);
    if (rc < 0)
        goto out;
    subject.tree = tree;
    subject.snapshot = gguf_store_snapshot(tree->store);
    subject.engine = tree->engine;
    rc = work(&subject, err);
    if (rc == 0)
        rc = gguf_buf_check(&subject.output, err);
    if (rc == 0)
        fwrite(gguf_buf_str(&subject.output).bytes, 1, subject.output.n_bytes, stdout);
    gguf_snapshot_unref(subject.snapshot);
    fs_tree_close(tree);
out:
    gguf_buf_free(&subject.input);
    gguf_buf_free(&subject.output);
    infer_options_free(options);
    return rc;
}

int fs_count_option(const struct fs_call *call, const char *name, size_t min, size_t *count,
                    struct gguf_error *err)
{
    static const struct gguf_value any_u32 = {GGUF_VALUE_U32, {"\0\0\0\0", 4}};
    const char *text = fs_options_find(call->options, name);
    if (!text)
        return 0;
    struct gguf_owned_value parsed = {0};
    uint64_t number = 0;
    bool is_valid =
        gguf_text_parse(gguf_str_of(name), &any_u32, gguf_str_of(text), &parsed, NULL) == 0 &&
        gguf_value_uint(&parsed.value, &number) && number >= min;
    gguf_buf_free(&parsed.storage);
    if (!is_valid)
        return gguf_fail(err, FS_EXIT_USAGE, "%s cannot be %s; give a whole number from %zu", name,
                         gguf_quote(gguf_str_of(text)).text, min);
    *count = number;
    return 0;
}
