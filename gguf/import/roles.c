/* Which tokens begin and end a text, whether they are added to it, and how a chat is written. */
#include <ctype.h>
#include <stdio.h>

#include "gguf/import/vocab.h"

#define TEMPLATE_KEY "tokenizer.chat_template"
#define MAX_TEMPLATES 64
#define NO_ID (-1)

enum role {
    BOS,
    EOS,
    SEP,
    UNKNOWN,
    PADDING,
    MASK,
    N_ROLES,
};
/* The roles up to here have tokens that may be added to a text. */
#define N_ADDED_ROLES (SEP + 1)

static const struct role_names {
    const char *token, *id, *key;
} names[N_ROLES] = {
    [BOS] = {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id"},
    [EOS] = {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id"},
    [SEP] = {"sep_token", "sep_token_id", "tokenizer.ggml.seperator_token_id"},
    [UNKNOWN] = {"unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id"},
    [PADDING] = {"pad_token", "pad_token_id", "tokenizer.ggml.padding_token_id"},
    [MASK] = {"mask_token", "mask_token_id", "tokenizer.ggml.mask_token_id"},
};

enum answer {
    UNSAID,
    NO,
    YES,
};

struct roles {
    const struct gguf_vocab *vocab;
    int64_t ids[N_ROLES];
    enum answer is_added[N_ADDED_ROLES];
    bool has_template;
};

/* The last token that is spelt as this JSON string, since added ones come last. */
static int64_t find_token(const struct gguf_vocab *vocab, struct gguf_str json)
{
    if (!gguf_json_is_string(json))
        return NO_ID;
    struct gguf_buf text = {0};
    gguf_json_unquote(json, &text);
    gguf_need_memory(vocab->conversion, !text.failed);
    int64_t id = (int64_t)vocab->n_tokens - 1;
    while (id >= 0 && !gguf_str_equal(gguf_token_text(vocab, id), gguf_buf_str(&text)))
        id--;
    gguf_buf_free(&text);
    return id;
}

/* Of a list, the first. */
static int64_t read_id(const struct gguf_vocab *vocab, struct gguf_str json)
{
    struct gguf_str list = gguf_json_elements(json), first;
    uint64_t id;
    return gguf_json_count(gguf_json_next(&list, &first) ? first : json, vocab->n_tokens - 1, &id)
               ? (int64_t)id
               : NO_ID;
}

static int64_t token_of_item(const struct gguf_vocab *vocab, struct gguf_str item)
{
    return find_token(vocab, gguf_json_member(gguf_json_member(item, "SpecialToken"), "id"));
}

static void refuse_processor(const struct roles *roles, struct gguf_str type)
{
    gguf_refuse(roles->vocab->conversion, -ENOTSUP,
                "tokenizer.json has the post-processor %s, which adds other tokens than bos_token "
                "before a text and eos_token after it; " GGUF_USE_CONVERTER,
                gguf_json_quote(type).text);
}

/* Returns whether the template for one text is at most BOS, the text and EOS. */
static bool read_single(struct roles *roles, struct gguf_str items)
{
    enum role role = BOS;
    for (struct gguf_str item; gguf_json_next(&items, &item);) {
        if (gguf_json_member(item, "Sequence").n_bytes > 0) {
            role = EOS;
            continue;
        }
        int64_t id = token_of_item(roles->vocab, item);
        if (id < 0 || roles->is_added[role] == YES ||
            (roles->ids[role] >= 0 && roles->ids[role] != id))
            return false;
        roles->ids[role] = id;
        roles->is_added[role] = YES;
    }
    return true;
}

/* A separator is a token that stands between two texts and does not just end the first. */
static void read_pair(struct roles *roles, struct gguf_str items)
{
    size_t n_texts = 0, n_between = 0;
    for (struct gguf_str item; n_texts < 2 && n_between < 2 && gguf_json_next(&items, &item);) {
        bool is_text = gguf_json_member(item, "Sequence").n_bytes > 0;
        n_texts += is_text;
        if (is_text || n_texts == 0)
            continue;
        int64_t id = token_of_item(roles->vocab, item);
        bool ends_text = n_between++ == 0 && roles->is_added[EOS] == YES;
        if (id >= 0 && !ends_text && (id == roles->ids[SEP] || id == roles->ids[EOS])) {
            roles->ids[SEP] = id;
            roles->is_added[SEP] = YES;
            return;
        }
        roles->is_added[SEP] = NO;
    }
}

/* It is given as [text, id]. */
static int64_t token_of_mark(const struct gguf_vocab *vocab, struct gguf_str processor,
                             const char *name)
{
    struct gguf_str rest = gguf_json_elements(gguf_json_member(processor, name)), text;
    return gguf_json_next(&rest, &text) ? find_token(vocab, text) : NO_ID;
}

static void read_processor(struct roles *roles, struct gguf_str processor)
{
    struct gguf_str type = gguf_json_member(processor, "type");
    if (gguf_json_says(type, "ByteLevel")) {
        for (enum role role = BOS; role <= EOS; role++)
            roles->is_added[role] = GGUF_MAX(roles->is_added[role], NO);
    } else if (gguf_json_says(type, "TemplateProcessing") && !roles->has_template &&
               read_single(roles, gguf_json_elements(gguf_json_member(processor, "single")))) {
        roles->has_template = true;
        read_pair(roles, gguf_json_elements(gguf_json_member(processor, "pair")));
    } else if (roles->vocab->algorithm != GGUF_BPE && (gguf_json_says(type, "BertProcessing") ||
                                                       gguf_json_says(type, "RobertaProcessing"))) {
        roles->ids[BOS] = token_of_mark(roles->vocab, processor, "cls");
        roles->ids[EOS] = roles->ids[SEP] = token_of_mark(roles->vocab, processor, "sep");
        roles->is_added[BOS] = roles->is_added[EOS] = YES;
    } else {
        refuse_processor(roles, type);
    }
}

static void add_ids(const struct roles *roles)
{
    struct gguf_conversion *conversion = roles->vocab->conversion;
    struct gguf_str defaults = gguf_str_of(conversion->class->defaults);
    for (enum role role = 0; role < N_ROLES; role++) {
        const char *name = names[role].id;
        int64_t id = roles->ids[role];
        if (id < 0)
            id = read_id(roles->vocab,
                         gguf_json_or(gguf_json_member(conversion->files[GGUF_FILE_CONFIG], name),
                                      gguf_setting(conversion, name)));
        if (id < 0)
            id = find_token(roles->vocab, gguf_json_member(defaults, names[role].token));
        if (id >= 0)
            gguf_add_count(conversion, names[role].key, id);
    }
    int64_t turn_end = find_token(roles->vocab, gguf_json_member(defaults, "eot_token"));
    if (turn_end >= 0)
        gguf_add_count(conversion, "tokenizer.ggml.eot_token_id", turn_end);
}

/* tokenizer_config.json outranks config.json for ids, and is outranked by the post-processor for
 * what is added. */
static void add_special_tokens(const struct gguf_vocab *vocab)
{
    struct gguf_conversion *conversion = vocab->conversion;
    struct roles roles = {.vocab = vocab};
    struct gguf_str tokens[N_ROLES], flags[N_ADDED_ROLES], cleans_spaces;
    struct gguf_json_pick picks[N_ROLES + N_ADDED_ROLES + 2] = {
        [N_ROLES] = {"add_bos_token", &flags[BOS]},
        {"add_eos_token", &flags[EOS]},
        {"add_sep_token", &flags[SEP]},
        {"clean_up_tokenization_spaces", &cleans_spaces},
    };
    for (enum role role = 0; role < N_ROLES; role++)
        picks[role] = (struct gguf_json_pick){names[role].token, &tokens[role]};
    gguf_json_pick(conversion->files[GGUF_FILE_TOKENIZER_CONFIG], picks);
    for (enum role role = 0; role < N_ROLES; role++)
        roles.ids[role] = find_token(
            vocab, gguf_json_or(gguf_json_member(tokens[role], "content"), tokens[role]));

    if (vocab->algorithm != GGUF_BPE && roles.ids[UNKNOWN] < 0)
        roles.ids[UNKNOWN] = vocab->algorithm == GGUF_WORDPIECE
                                 ? find_token(vocab, gguf_json_member(vocab->model, "unk_token"))
                                 : read_id(vocab, gguf_json_member(vocab->model, "unk_id"));

    struct gguf_str rest = gguf_json_member(vocab->post_processor, "processors"), processor;
    if (rest.n_bytes == 0 && !gguf_json_is_none(vocab->post_processor))
        read_processor(&roles, vocab->post_processor);
    for (rest = gguf_json_elements(rest); conversion->rc == 0 && gguf_json_next(&rest, &processor);)
        read_processor(&roles, processor);

    /* Programs end WordPiece's text with the separator. */
    if (vocab->algorithm == GGUF_WORDPIECE && roles.is_added[EOS] == YES)
        roles.ids[SEP] = roles.ids[EOS];

    add_ids(&roles);
    for (enum role role = 0; role < N_ADDED_ROLES; role++) {
        enum answer answer = roles.is_added[role];
        if (answer == UNSAID && gguf_json_is_boolean(flags[role]))
            answer = gguf_json_is_true(flags[role]) ? YES : NO;
        /* Without the key, programs may add a BOS that tokenizer.json does not. */
        if (answer == UNSAID && role == BOS && (roles.has_template || vocab->is_byte_level))
            answer = NO;
        char key[64];
        snprintf(key, sizeof key, "tokenizer.ggml.add_%s", names[role].token);
        if (answer != UNSAID)
            gguf_add_flag(conversion, key, answer == YES);
    }
    if (gguf_json_is_boolean(cleans_spaces))
        gguf_add_flag(conversion, "tokenizer.ggml.clean_spaces", gguf_json_is_true(cleans_spaces));
}

/* ---- Chat templates ---- */

static void add_json_text(struct gguf_conversion *conversion, const char *key, struct gguf_str json)
{
    struct gguf_buf text = {0};
    gguf_json_unquote(json, &text);
    gguf_need_memory(conversion, !text.failed);
    gguf_add_text(conversion, key, gguf_buf_str(&text));
    gguf_buf_free(&text);
}

/* Python reads a text file with every kind of line end as LF. */
static void add_template_file(struct gguf_conversion *conversion, struct gguf_str file)
{
    struct gguf_buf text = {0};
    for (size_t i = 0; i < file.n_bytes; i++)
        if (file.bytes[i] != '\n' || i == 0 || file.bytes[i - 1] != '\r')
            gguf_buf_putc(&text, file.bytes[i] == '\r' ? '\n' : file.bytes[i]);
    gguf_need_memory(conversion, !text.failed);
    gguf_add_text(conversion, TEMPLATE_KEY, gguf_buf_str(&text));
    gguf_buf_free(&text);
}

/* Returns whether it is a template with a new name, which is added to the others. */
static bool name_template(struct gguf_str entry, char (*names_so_far)[64], size_t n_names)
{
    struct gguf_str json = gguf_json_member(entry, "name");
    char *name = names_so_far[n_names];
    if (!gguf_json_is_string(json) || json.n_bytes > sizeof *names_so_far ||
        !gguf_json_is_string(gguf_json_member(entry, "template")))
        return false;
    struct gguf_buf text = {0};
    gguf_json_unquote(json, &text);
    size_t n_characters = 0;
    for (size_t i = 0; i < text.n_bytes; i++)
        if ((text.bytes[i] & 0xC0) != 0x80)
            name[n_characters++] = isalnum((unsigned char)text.bytes[i]) ? text.bytes[i] : '_';
    name[n_characters] = '\0';
    gguf_buf_free(&text);
    for (size_t i = 0; i < n_names; i++)
        if (strcmp(names_so_far[i], name) == 0)
            return false;
    return n_characters > 0;
}

static void add_named_templates(struct gguf_conversion *conversion, struct gguf_str list)
{
    char known[MAX_TEMPLATES][64], key[128];
    size_t n_known = 0, n_others = 0;
    for (struct gguf_str entry; gguf_json_next(&list, &entry); n_known++) {
        if (n_known == MAX_TEMPLATES || !name_template(entry, known, n_known)) {
            gguf_refuse(conversion, -EBADMSG,
                        "chat_template is a list, but not of at most %d templates with short, "
                        "different names; put the one that you want in chat_template.jinja",
                        MAX_TEMPLATES);
            return;
        }
        bool is_other = strcmp(known[n_known], "default") != 0;
        n_others += is_other;
        snprintf(key, sizeof key, TEMPLATE_KEY ".%.63s", known[n_known]);
        add_json_text(conversion, is_other ? key : TEMPLATE_KEY,
                      gguf_json_member(entry, "template"));
    }
    if (n_others == 0)
        return;
    struct gguf_buf *payload = gguf_add_key(conversion, TEMPLATE_KEY "s", GGUF_VALUE_ARRAY);
    gguf_put_array_start(payload, GGUF_VALUE_STRING, n_others);
    for (size_t i = 0; i < n_known; i++)
        if (strcmp(known[i], "default") != 0)
            gguf_put_string(payload, gguf_str_of(known[i]));
}

void gguf_add_roles(const struct gguf_vocab *vocab)
{
    struct gguf_conversion *conversion = vocab->conversion;
    const struct gguf_str *files = conversion->files;
    add_special_tokens(vocab);
    struct gguf_str template =
        gguf_json_or(gguf_json_member(files[GGUF_FILE_TEMPLATE_JSON], "chat_template"),
                     gguf_json_member(files[GGUF_FILE_TOKENIZER_CONFIG], "chat_template"));
    if (files[GGUF_FILE_TEMPLATE].n_bytes > 0)
        add_template_file(conversion, files[GGUF_FILE_TEMPLATE]);
    else if (gguf_json_is_string(template))
        add_json_text(conversion, TEMPLATE_KEY, template);
    else
        add_named_templates(conversion, gguf_json_elements(template));
}
