/* The formats of strings, as patterns. Each leaves out the oddities on which validators differ,
 * such as leap seconds and quoted mailboxes. */
#include "infer/schema/texts.h"

#define HEX "[0-9A-Fa-f]"
#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define DAY "(0[1-9]|1\\d|2[0-8])"
#define MONTH_AND_DAY "((0[1-9]|1[0-2])-" DAY "|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" MONTH_AND_DAY "|(\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" MINUTE ")"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION "P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(" HOURS ")?|" HOURS "|\\d+W)"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define HOST LABEL "(\\." LABEL ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[A-Za-z]{2,63}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," #most "})?"
#define LAST_TWO(n_before) "(" GROUP ":){" #n_before "}(" GROUP ":" GROUP "|" IPV4 ")"
/* clang-format off */
#define IPV6 "(" LAST_TWO(6) "|::" LAST_TWO(5) \
    "|" GROUPS(0) "::" LAST_TWO(4) "|" GROUPS(1) "::" LAST_TWO(3) \
    "|" GROUPS(2) "::" LAST_TWO(2) "|" GROUPS(3) "::" LAST_TWO(1) \
    "|" GROUPS(4) "::" LAST_TWO(0) "|" GROUPS(5) "::" GROUP "|" GROUPS(6) "::)"
/* clang-format on */
#define UUID(version, variant)                                                                     \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
/* RFC 3986 */
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "//(" URI_CHARACTER(":") "*@)?(\\[" IPV6 "\\]|" URI_CHARACTER("") "*)(:\\d*)?"
#define PATH URI_CHARACTER(":@/") "*"
#define AFTER_SCHEME                                                                               \
    "(" AUTHORITY "(/" PATH ")?|(?!//)" PATH                                                       \
    ")(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define URI_REFERENCE "(" SCHEME "|(?![^/?#]*:))" AFTER_SCHEME
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define POINTER "(/([^~/]|~[01])*)*"
#define WHOLE(pattern) "^(" pattern ")$"

static const struct {
    const char *name, *pattern;
    uint32_t max_length; /* or 0 */
} formats[] = {
    {"date", .pattern = WHOLE(DATE)},
    {"time", .pattern = WHOLE(TIME)},
    {"date-time", .pattern = WHOLE(DATE "T" TIME)},
    {"duration", .pattern = WHOLE(DURATION)},
    {"email", .pattern = WHOLE(EMAIL)},
    {"idn-email", .pattern = WHOLE(EMAIL)},
    {"hostname", .pattern = WHOLE(HOST), .max_length = 253},
    {"idn-hostname", .pattern = WHOLE("(?!.*--)" HOST), .max_length = 253},
    {"ipv4", .pattern = WHOLE(IPV4)},
    {"ipv6", .pattern = WHOLE(IPV6)},
    {"uuid", .pattern = WHOLE(UUID(HEX, HEX))},
    {"uuid4", .pattern = WHOLE(UUID("4", "[89ABab]"))},
    {"uri", .pattern = WHOLE(SCHEME AFTER_SCHEME)},
    {"iri", .pattern = WHOLE(SCHEME AFTER_SCHEME)},
    {"uri-reference", .pattern = WHOLE(URI_REFERENCE)},
    {"iri-reference", .pattern = WHOLE(URI_REFERENCE)},
    {"uri-template", .pattern = WHOLE("(" URI_CHARACTER(":@/?#") "|\\{[+#./;?&]?" VARIABLE
                                                                 "(," VARIABLE ")*\\})*")},
    {"json-pointer", .pattern = WHOLE(POINTER)},
    {"relative-json-pointer", .pattern = WHOLE("(0|[1-9]\\d*)(#|" POINTER ")")},
    {"regex", .pattern = NULL},
};

schema_texts schema_format(struct schema_build *build, struct gguf_str name, uint32_t *max_length)
{
    for (size_t i = 0; i < GGUF_COUNT(formats); i++) {
        if (!gguf_str_is_word(name, formats[i].name))
            continue;
        if (!formats[i].pattern)
            schema_fail(build, -ENOTSUP, "is %s, which cannot be enforced; remove it",
                        formats[i].name);
        *max_length = formats[i].max_length ? formats[i].max_length : SCHEMA_UNBOUNDED;
        return schema_matching(build, formats[i].pattern);
    }
    return NULL;
}
