/* A reader that stalls must not stall the event loop with it. So a line that standard error has no
 * room for is dropped, unless it is an error, and the count is logged once there is room. */
#include "server/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool to_journal;
static atomic_uint dropped;

/* The variable is inherited by programs whose output goes elsewhere, so it names the stream. */
static void detect_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat file;
    char identity[48];
    if (!stream || fstat(STDERR_FILENO, &file) < 0)
        return;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    to_journal = strcmp(stream, identity) == 0;
}

static void write_line(int priority, const char *line)
{
    if (to_journal)
        dprintf(STDERR_FILENO, "<%d>%s\n", priority, line);
    else
        dprintf(STDERR_FILENO, "%s%s\n", priority <= LOG_ERR ? "catd: " : "", line);
}

void log_line(int priority, const char *format, ...)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect_journal);
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (priority > LOG_ERR && poll(&room, 1, 0) == 0) {
        dropped++;
        return;
    }

    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    write_line(priority, line);

    unsigned lost = atomic_exchange(&dropped, 0);
    if (lost > 0) {
        snprintf(line, sizeof line, "dropped %u log lines, which nothing was reading", lost);
        write_line(LOG_WARNING, line);
    }
}
