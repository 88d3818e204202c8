/* The command line: finds the command, checks the call and reports the outcome. */
#include <assert.h>
#include <ctype.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/commands/table.h"
#include "gguf/text/likeness.h"

enum {
    OWN_FLAG = 256,
    MAX_LONG_FLAGS = 32
};

struct flags {
    bool help;
    bool version;
    bool foreground;
    struct gguf_buf options; /* every -o, with commas between */
    int n_words;             /* what is no flag, moved to the start of argv + 1 */
    struct option long_flags[MAX_LONG_FLAGS];
    const char *values[MAX_LONG_FLAGS]; /* of those that are a command's own and were given */
};

/* Flags may come before the command's name, so those of all commands are parsed. */
static void list_long_flags(struct option flags[MAX_LONG_FLAGS])
{
    size_t n_flags = 0;
    flags[n_flags++] = (struct option){"help", no_argument, NULL, 'h'};
    flags[n_flags++] = (struct option){"version", no_argument, NULL, 'V'};
    for (const struct fs_command *const *command = fs_commands; *command; command++) {
        for (size_t i = 0; i < FS_MAX_FLAGS && (*command)->flags[i].name; i++) {
            const struct fs_command_option *own = &(*command)->flags[i];
            assert(n_flags + 1 < MAX_LONG_FLAGS);
            flags[n_flags++] = (struct option){
                own->name, own->value ? required_argument : no_argument, NULL, OWN_FLAG};
        }
    }
}

static int parse_flags(int argc, char **argv, struct flags *flags, struct gguf_error *err)
{
    /* A negative number is a value for put, and getopt sees it as a flag with an argument. */
    static const char short_flags[] = "-:fho:V.::0::1::2::3::4::5::6::7::8::9::";
    char **words = argv + 1;
    list_long_flags(flags->long_flags);
    for (int flag, nth;
         (flag = getopt_long(argc, argv, short_flags, flags->long_flags, &nth)) != -1;) {
        if (flag == OWN_FLAG) {
            flags->values[nth] = optarg ? optarg : "";
            continue;
        }
        if (flag == 1 || flag == '.' || isdigit(flag))
            words[flags->n_words++] = argv[optind - 1];
        if (flag == ':' && optopt == OWN_FLAG)
            return gguf_fail(err, -EINVAL, "%s needs a value after it; see ggufs --help",
                             argv[optind - 1]);
        if (flag == ':')
            return gguf_fail(err, -EINVAL, "-o needs options after it, as in -o ro");
        if (flag == '?')
            return gguf_fail(err, -EINVAL,
                             "there is no flag %s; see ggufs --help, or put -- before such a value",
                             optopt && optopt != OWN_FLAG ? (char[]){'-', (char)optopt, '\0'}
                                                          : argv[optind - 1]);
        if (flag == 'o')
            gguf_buf_printf(&flags->options, "%s,", optarg);
        flags->help |= flag == 'h';
        flags->version |= flag == 'V';
        flags->foreground |= flag == 'f';
    }
    while (optind < argc)
        words[flags->n_words++] = argv[optind++];
    words[flags->n_words] = NULL;
    return gguf_buf_check(&flags->options, err);
}

static const struct fs_command *find_command(const char *name)
{
    for (const struct fs_command *const *command = fs_commands; name && *command; command++)
        if (strcmp((*command)->name, name) == 0)
            return *command;
    return &fs_mount_command;
}

static const char *nearest_command(struct gguf_str word)
{
    for (unsigned max_typos = 0; max_typos <= GGUF_MIN(word.n_bytes / 3, 2); max_typos++)
        for (const struct fs_command *const *command = fs_commands; *command; command++)
            if ((*command)->name[0] && gguf_is_near(word, gguf_str_of((*command)->name), max_typos))
                return (*command)->name;
    return NULL;
}

/* The first word of a mount is a model. If there is no such file, and it looks like no path or
 * address, it was probably meant as a command. */
static int check_first_word(char **words, struct gguf_error *err)
{
    struct stat status;
    if (!words[0] || !words[0][0] || strpbrk(words[0], "./:") || lstat(words[0], &status) == 0)
        return 0;
    struct gguf_str word = gguf_str_of(words[0]);
    const char *nearest = nearest_command(word);
    if (nearest)
        return gguf_fail(err, -EINVAL, "there is no command or model %s; did you mean ggufs %s?",
                         gguf_quote(word).text, nearest);
    if (words[1] && !words[2] && stat(words[1], &status) == 0 && S_ISDIR(status.st_mode))
        return 0;
    return gguf_fail(err, -EINVAL,
                     "there is no command or model %s; ggufs cat MODEL info/summary describes a "
                     "model, ggufs MODEL DIR mounts it, and ggufs --help lists the commands",
                     gguf_quote(word).text);
}

/* For messages. */
static struct gguf_quoted usage_of(const struct fs_command *command)
{
    struct gguf_quoted usage;
    snprintf(usage.text, sizeof usage.text, "ggufs %s%s%s", command->name,
             command->name[0] ? " " : "", command->arguments);
    return usage;
}

static void print_help(const struct fs_command *command)
{
    puts("Usage:");
    for (const struct fs_command *const *row = fs_commands; *row; row++)
        if (command == &fs_mount_command || command == *row)
            printf("  %-32s%s\n", usage_of(*row).text, (*row)->summary);
    puts("\nEvery command takes -o OPTION,... as well as --help and --version.");
    if (command->flags[0].name)
        puts("\nIts flags:");
    for (size_t i = 0; i < FS_MAX_FLAGS && command->flags[i].name; i++) {
        const struct fs_command_option *own = &command->flags[i];
        char usage[64];
        snprintf(usage, sizeof usage, "--%s %s", own->name, own->value ? own->value : "");
        fs_options_print_one(usage, NULL, own->help);
    }
    if (command->options)
        puts(command == &fs_mount_command ? "\nOptions of serve, and of a mount that serves too:"
                                          : "\nIts own options:");
    for (const struct fs_command_option *own = command->options; own && own->name; own++)
        fs_options_print_one(own->name, own->value, own->help);
    fs_options_print_all();
    if (command == &fs_mount_command)
        puts("\nA mount also takes libfuse's options, such as allow_other, and -f to stay in the\n"
             "foreground. fusermount3 -u DIR ends it.");
}

static int pass_flags(const struct flags *flags, const struct fs_command *command,
                      struct fs_call *call, struct gguf_error *err)
{
    for (size_t given = 0; given < MAX_LONG_FLAGS; given++) {
        const char *name = flags->long_flags[given].name;
        if (!flags->values[given])
            continue;
        size_t own = 0;
        while (own < FS_MAX_FLAGS &&
               (!command->flags[own].name || strcmp(command->flags[own].name, name) != 0))
            own++;
        if (own == FS_MAX_FLAGS)
            return gguf_fail(err, -EINVAL, "there is no flag --%s here; expected %s", name,
                             usage_of(command).text);
        call->flags[own] = flags->values[given];
    }
    return 0;
}

static int check_call(const struct fs_command *command, const struct fs_call *call,
                      struct gguf_error *err)
{
    if (call->n_arguments < command->min_arguments || call->n_arguments > command->max_arguments)
        return gguf_fail(err, -EINVAL, "expected %s; see ggufs --help", usage_of(command).text);
    if (command == &fs_mount_command)
        return 0; /* libfuse judges the options that we do not know */
    if (call->foreground)
        return gguf_fail(err, -EINVAL, "-f is only for mounting");
    for (size_t i = 0; i < call->options->n_other; i++) {
        const char *name = call->options->other[i].name;
        if (!fs_is_among_options(command->options, name))
            return gguf_fail(err, -EINVAL, "there is no option %s; see ggufs %s --help",
                             gguf_quote(gguf_str_of(name)).text, command->name);
    }
    return 0;
}

/* `words` are what is left after the flags, ended by NULL. Returns as a command does. */
static int run(const struct flags *flags, char **words, struct gguf_error *err)
{
    const struct fs_command *command = find_command(words[0]);
    if (flags->help || flags->version) {
        flags->help ? print_help(command) : (void)puts("ggufs " GGUFS_VERSION);
        return 0;
    }
    int n_named = command != &fs_mount_command;
    if (!n_named && check_first_word(words, err) < 0)
        return FS_EXIT_USAGE;
    struct fs_options options;
    struct fs_call call = {
        .model_path = words[n_named],
        .n_arguments = flags->n_words - n_named - 1,
        .arguments = words + n_named + 1,
        .options = &options,
        .foreground = flags->foreground,
    };
    int rc = fs_options_parse(gguf_buf_str(&flags->options).bytes, &options, err);
    if (rc == 0)
        rc = pass_flags(flags, command, &call, err);
    if (rc == 0)
        rc = check_call(command, &call, err);
    options.implies_read_only = !options.read_only && !command->edits_model;
    options.read_only |= options.implies_read_only;
    rc = rc < 0 ? FS_EXIT_USAGE : command->run(&call, err);
    fs_options_free(&options);
    return rc;
}

/* If one were closed, the model could get its number, and messages would be written into it.
 * Each is opened for the wrong direction, so that using it still fails. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
    fill_standard_descriptors();
    /* Past a limit on file size a write should fail with a message, not end the process. */
    signal(SIGXFSZ, SIG_IGN);
    struct gguf_error err = {""};
    struct flags flags = {0};
    int rc = FS_EXIT_USAGE;
    if (parse_flags(argc, argv, &flags, &err) == 0)
        rc = run(&flags, argv + 1, &err);
    gguf_buf_free(&flags.options);
    if ((fflush(stdout) != 0 || ferror(stdout)) && rc == 0)
        rc = gguf_fail_errno(&err, "cannot write standard output");
    if (rc != 0 && err.message[0])
        fprintf(stderr, "ggufs: %s\n", err.message);
    return rc < 0 ? FS_EXIT_FAILURE : rc;
}
