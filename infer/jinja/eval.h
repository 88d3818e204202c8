/* Running a syntax tree. Output goes to run->out. */
#ifndef INFER_JINJA_EVAL_H
#define INFER_JINJA_EVAL_H

#include "infer/jinja/node.h"

/* scope.c. A loop's turn, a macro's call and a block each have a scope; an `if` has none. */
struct jinja_scope *jinja_scope_new(struct jinja_run *run, struct jinja_scope *parent);
/* Forget its variables, whose memory is then reused. */
void jinja_scope_clear(struct jinja_run *run, struct jinja_scope *scope);
void jinja_define(struct jinja_run *run, struct jinja_scope *scope, jinja_text name,
                  jinja_value value);
jinja_value jinja_look_up(struct jinja_run *run, const struct jinja_scope *scope, jinja_text name);
void jinja_set_attribute(struct jinja_run *run, jinja_value namespace, jinja_value name,
                         jinja_value value);
/* `target` is a name, a namespace's attribute or a tuple of targets. */
void jinja_assign(struct jinja_run *run, struct jinja_scope *scope, const struct jinja_node *target,
                  jinja_value value);

/* eval.c */
jinja_value jinja_evaluate(struct jinja_run *run, struct jinja_scope *scope,
                           const struct jinja_node *node);
/* Stops early, with run->flow set, at a break or a continue. */
void jinja_execute(struct jinja_run *run, struct jinja_scope *scope,
                   const struct jinja_node *statements);
/* The same, but return the output. Clears the scope. */
jinja_value jinja_capture(struct jinja_run *run, struct jinja_scope *scope,
                          const struct jinja_node *statements);

/* macro.c */
jinja_value jinja_call_macro(struct jinja_run *run, jinja_value macro, jinja_list arguments,
                             jinja_list keywords);

/* loop.c */
void jinja_run_loop(struct jinja_run *run, struct jinja_scope *scope, const struct jinja_node *node,
                    jinja_value iterable, int depth);
/* loop(items), in a recursive loop. */
jinja_value jinja_recurse(struct jinja_run *run, const struct jinja_loop *loop,
                          jinja_list arguments);
/* Absent if there is none. */
jinja_value jinja_loop_attribute(struct jinja_run *run, struct jinja_loop *loop, jinja_text name);

#endif
