/* Statuses are formatted as errors are, into one line: a newline would start another message. */
#include "server/notify.h"

#include "server/log.h"

#include <systemd/sd-daemon.h>

enum { TICKS_PER_TIMEOUT = 8, EXTENSION_SECONDS = 300, EXIT_SECONDS = 5 };

int notify_inherited_socket(int *fd, struct error *err)
{
    int count = sd_listen_fds(true);
    if (count < 0)
        return error_set(err, count, "socket activation: %s", error_name(-count));
    if (count > 1)
        return error_set(err, -EINVAL, "systemd passed %d sockets, and catd listens on one", count);
    *fd = count ? SD_LISTEN_FDS_START : 0;
    return 0;
}

void notify_progress(const char *task, double done, double total)
{
    static double next_report;
    double now = clock_now();
    if (now < next_report && done < total)
        return;
    next_report = now + 1;
    struct error status;
    error_format(&status, "%s: %d%%", task, done < total ? (int)(100 * done / total) : 100);
    sd_notifyf(0, "EXTEND_TIMEOUT_USEC=%d000000\nSTATUS=%s", EXTENSION_SECONDS, status.message);
}

void notify_ready(const char *model, const char *url)
{
    struct error status;
    error_format(&status, "Serving %s on %s", model, url);
    sd_notifyf(0, "READY=1\nSTATUS=%s", status.message);
}

void notify_stopping(double drain_time)
{
    sd_notifyf(0, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%.0f\nSTATUS=Finishing the running requests",
               1e6 * (drain_time + EXIT_SECONDS));
}

struct watchdog watchdog_open(void)
{
    uint64_t microseconds = 0;
    if (sd_watchdog_enabled(0, &microseconds) <= 0)
        return (struct watchdog){0};
    return (struct watchdog){.interval = 1e-6 * (double)microseconds / TICKS_PER_TIMEOUT};
}

void watchdog_tick(struct watchdog *watchdog, const struct engine_stats *stats)
{
    bool has_work = stats->step_started > 0 || stats->waiting + stats->running > 0;
    if (!has_work || stats->steps != watchdog->steps) {
        watchdog->stalled_ticks = 0;
        sd_notify(0, "WATCHDOG=1");
    } else if (++watchdog->stalled_ticks == TICKS_PER_TIMEOUT / 2) {
        log_line(LOG_WARNING, "the engine is stuck: it has work, and finished no step in %.3g s",
                 watchdog->interval * (watchdog->stalled_ticks - 1));
    }
    watchdog->steps = stats->steps;
}
