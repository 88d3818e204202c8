/* Collects findings and prints them, errors first. */
#include "gguf/check/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/store/edit.h"
#include "gguf/text/json_value.h"

#define MAX_LINES 200 /* of each severity */

static const char *const severity_names[] = {[GGUF_ERROR] = "error", [GGUF_WARNING] = "warning"};

__attribute__((format(printf, 2, 0))) static void set_line(struct gguf_error *line,
                                                           const char *format, va_list arguments)
{
    char text[sizeof line->message];
    vsnprintf(text, sizeof text, format, arguments);
    gguf_error_set(line, "%s", text); /* makes it one harmless line */
}

void gguf_findings_add(struct gguf_findings *findings, enum gguf_severity severity,
                       const char *format, ...)
{
    findings->latest = NULL;
    if (++findings->n_found[severity] > MAX_LINES)
        return;
    struct gguf_finding *finding = findings->latest = calloc(1, sizeof *finding);
    findings->failed |= !finding;
    if (!finding)
        return;
    finding->severity = severity;
    va_list arguments;
    va_start(arguments, format);
    set_line(&finding->line, format, arguments);
    va_end(arguments);
    *(findings->last[severity] ? &findings->last[severity]->next : &findings->first[severity]) =
        finding;
    findings->last[severity] = finding;
}

void gguf_findings_cure(struct gguf_findings *findings, const char *format, ...)
{
    if (!findings->latest)
        return;
    va_list arguments;
    va_start(arguments, format);
    set_line(&findings->latest->cure, format, arguments);
    va_end(arguments);
}

/* Copy `text` to *room, and move that on. */
static struct gguf_str keep(struct gguf_str text, char **room)
{
    struct gguf_str kept = {*room, text.n_bytes};
    if (text.n_bytes > 0)
        *room = mempcpy(*room, text.bytes, text.n_bytes);
    return kept;
}

/* Of the keys that describe the layout, an edit can only restate the alignment. */
static bool is_forbidden(const struct gguf_change *change)
{
    if (change->action >= GGUF_REMOVE_TENSOR ||
        (change->action == GGUF_SET_KEY && gguf_str_is(change->name, GGUF_KEY_ALIGNMENT)))
        return false;
    return gguf_edit_check_key(change->name, NULL) < 0 ||
           (change->action == GGUF_RENAME_KEY &&
            gguf_edit_check_key(change->value.payload, NULL) < 0);
}

void gguf_findings_change(struct gguf_findings *findings, struct gguf_change change)
{
    if (!findings->latest || is_forbidden(&change))
        return;
    struct gguf_change *copy =
        malloc(sizeof change + change.name.n_bytes + change.value.payload.n_bytes);
    findings->failed |= !copy;
    if (!copy)
        return;
    char *room = (char *)(copy + 1);
    change.name = keep(change.name, &room);
    change.value.payload = keep(change.value.payload, &room);
    change.next = findings->latest->changes;
    *copy = change;
    findings->latest->changes = copy;
}

void gguf_findings_set_number(struct gguf_findings *findings, const char *name,
                              enum gguf_value_type type, uint64_t number)
{
    char payload[sizeof number];
    struct gguf_key key = gguf_number_key(name, type, number, payload);
    gguf_findings_change(findings,
                         (struct gguf_change){GGUF_SET_KEY, key.name, .value = key.value});
}

bool gguf_findings_warn_of(const struct gguf_findings *findings, const char *message)
{
    const char *end = gguf_str_starts(gguf_str_of(message), "key '") ? strstr(message, "' ") : NULL;
    for (const struct gguf_finding *one = findings->first[GGUF_WARNING]; end && one;
         one = one->next)
        if (strncmp(one->line.message, message, (size_t)(end + 1 - message)) == 0)
            return true;
    return false;
}

bool gguf_finding_needs_overlay(const struct gguf_finding *finding)
{
    return finding->changes && finding->changes->action >= GGUF_REMOVE_TENSOR;
}

int gguf_findings_render(const struct gguf_findings *findings, struct gguf_buf *text,
                         struct gguf_error *err)
{
    for (size_t i = 0; i < GGUF_COUNT(severity_names); i++) {
        for (const struct gguf_finding *one = findings->first[i]; one; one = one->next)
            gguf_buf_printf(text, "%s: %s%s\n", severity_names[i], one->line.message,
                            gguf_finding_needs_overlay(one)
                                ? " (check --fix does this, with -o overlay=FILE)"
                            : one->changes ? " (check --fix does this)"
                                           : "");
        if (findings->n_found[i] > MAX_LINES)
            gguf_buf_printf(text, "%s: %zu more are not shown; mend these first\n",
                            severity_names[i], findings->n_found[i] - MAX_LINES);
    }
    return findings->failed ? gguf_fail_memory(err) : gguf_buf_check(text, err);
}

int gguf_findings_render_json(const struct gguf_findings *findings, struct gguf_buf *text,
                              struct gguf_error *err)
{
    gguf_buf_printf(text, "\"errors\": %zu, \"warnings\": %zu, \"findings\": [",
                    findings->n_found[GGUF_ERROR], findings->n_found[GGUF_WARNING]);
    const char *comma = "";
    for (size_t i = 0; i < GGUF_COUNT(severity_names); i++) {
        for (const struct gguf_finding *one = findings->first[i]; one; one = one->next) {
            gguf_buf_printf(text, "%s\n    {\"severity\": \"%s\", \"message\": ", comma,
                            severity_names[i]);
            gguf_json_put_string(text, gguf_str_of(one->line.message));
            gguf_buf_printf(text, ", \"fixable\": %s, \"needs_overlay\": %s}",
                            one->changes ? "true" : "false",
                            gguf_finding_needs_overlay(one) ? "true" : "false");
            comma = ",";
        }
    }
    gguf_buf_putc(text, ']');
    return findings->failed ? gguf_fail_memory(err) : gguf_buf_check(text, err);
}

void gguf_findings_free(struct gguf_findings *findings)
{
    for (size_t i = 0; i < GGUF_COUNT(findings->first); i++) {
        for (struct gguf_finding *finding; (finding = findings->first[i]); free(finding)) {
            findings->first[i] = finding->next;
            for (struct gguf_change *change; (change = finding->changes); free(change))
                finding->changes = change->next;
        }
    }
    *findings = (struct gguf_findings){0};
}
