/* What commands say on standard error. Standard output is kept for their results. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/reporter.h"

/* Draws a progress bar on a terminal, and prints a line now and then anywhere else. */
const struct reporter *terminal_reporter(void);

/* Call it before writing anything else while a task may be under way. */
void terminal_erase_bar(void);

/* Prints "catd: MESSAGE" and returns EXIT_FAILURE. */
int terminal_fail(const struct error *err);
