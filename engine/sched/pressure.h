/* Tells sustained overload from a burst, and from a queue that nobody minds.
 *
 * Long budgets let a server admit far more than it can keep up with, and refuse nothing until the
 * backlog has grown to meet them; by then it is too late to make that work cheaper. So overload is
 * read from what is offered, not only from what is refused. */
#pragma once

#include <stdbool.h>

/* Zero-initialise it. */
struct pressure {
    double noted;           /* the time of the last request */
    double offered;         /* seconds of work a second, lately */
    double sustained;       /* the same, delayed, so that a burst has passed before it counts */
    double requests, haste; /* recent sums of 1, and of 1 / budget */
};

/* A request with a budget came, and would take so many seconds at the size an idle server gives. */
void pressure_note(struct pressure *pressure, double now, double work, double budget, bool refused);

/* From 0, where quality comes first, to 1, where every request should be as cheap as it can be.
 * `backlog` is the seconds of work that are promised. */
double pressure_level(const struct pressure *pressure, double now, double backlog);
