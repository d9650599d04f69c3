/* What the daemon tells systemd, and takes from it. Without systemd each call does nothing. */
#pragma once

#include "engine/engine.h"

/* Sets `*fd` to the socket that systemd passed, or to 0 if it passed none. */
int notify_inherited_socket(int *fd, struct error *err);

/* Shows a start-up task in `systemctl status`, and keeps the start from timing out while the task
 * advances. */
void notify_progress(const char *task, double done, double total);

void notify_ready(const char *model, const char *url);
/* Asks for `drain_time` seconds, and a few more, before the process is killed. */
void notify_stopping(double drain_time);

struct watchdog {
    double interval; /* between calls of watchdog_tick(); 0 if systemd keeps no watch */
    uint64_t steps;
    int stalled_ticks;
};

struct watchdog watchdog_open(void);

/* Feeds the watchdog, unless the engine has work and has finished no step since the last tick.
 * Call it from the event loop, so that a stuck loop starves it too. */
void watchdog_tick(struct watchdog *watchdog, const struct engine_stats *stats);
