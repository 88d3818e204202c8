/* A program that answers each JSON value on its input with one on a line of its output. */
#ifndef TESTS_TOOLS_JSON_LINES_H
#define TESTS_TOOLS_JSON_LINES_H

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static inline int answer_lines(json_t *(*answer)(const json_t *request))
{
    for (json_t *request;
         (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        json_t *result = answer(request);
        if (json_dumpf(result, stdout, 0) < 0)
            return EXIT_FAILURE;
        putchar('\n');
        json_decref(result);
        json_decref(request);
    }
    return EXIT_SUCCESS;
}

#endif
