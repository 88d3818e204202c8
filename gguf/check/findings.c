/* Collects findings and prints them, errors first. */
#include "gguf/check/findings.h"

#include <stdarg.h>
#include <stdio.h>

#define MAX_LINES 200 /* of each severity */

static const char *const severity_names[] = {[GGUF_ERROR] = "error", [GGUF_WARNING] = "warning"};

void gguf_findings_add(struct gguf_findings *findings, enum gguf_severity severity,
                       const char *format, ...)
{
    if (++findings->n_found[severity] > MAX_LINES)
        return;
    struct gguf_error line;
    char text[sizeof line.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    gguf_error_set(&line, "%s", text); /* makes it one harmless line */
    gguf_buf_printf(&findings->lines[severity], "%s: %s\n", severity_names[severity], line.message);
}

int gguf_findings_render(const struct gguf_findings *findings, struct gguf_buf *text,
                         struct gguf_error *err)
{
    for (size_t i = 0; i < GGUF_COUNT(findings->lines); i++) {
        if (findings->lines[i].failed)
            return gguf_fail_memory(err);
        gguf_buf_put(text, gguf_buf_str(&findings->lines[i]));
        if (findings->n_found[i] > MAX_LINES)
            gguf_buf_printf(text, "%s: %zu more are not shown; mend these first\n",
                            severity_names[i], findings->n_found[i] - MAX_LINES);
    }
    return gguf_buf_check(text, err);
}

void gguf_findings_free(struct gguf_findings *findings)
{
    for (size_t i = 0; i < GGUF_COUNT(findings->lines); i++)
        gguf_buf_free(&findings->lines[i]);
}
