/* The part of Jinja that chat templates use; docs/text.md lists it. A parsed template is never
 * changed, so any number of threads can render it. */
#pragma once

#include "engine/text/template/value.h"

struct node;

/* The tree lives in the job's memory, and means nothing if the job has failed. */
const struct node *template_parse(struct template_job *job, struct text source);

/* `variables` is a dict, to which the template's own are added. */
struct string template_render(struct template_job *job, const struct node *tree,
                              struct value variables);
