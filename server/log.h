/* The daemon's log: standard error, with priorities when that is the journal. */
#pragma once

#include <syslog.h>

/* Writes one line, from any thread. `priority` is one of syslog's, such as LOG_INFO.
 * Control characters become '?', and a line is cut at about 1,000 bytes. */
void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));
