/* Precise timers. libuv's count whole milliseconds from a cached time, which is too coarse for a
 * deadline, and cannot be freed at once. These are a sorted list behind one timerfd. */
#pragma once

#include "engine/base/error.h"

#include <sys/queue.h>

/* Zero `time` is an alarm that is not set. */
struct alarm {
    void (*ring)(void *context);
    void *context;
    double time;
    TAILQ_ENTRY(alarm) link;
};

struct alarms {
    int fd; /* readable when alarms_ring() has work */
    double armed;
    TAILQ_HEAD(alarm_list, alarm) pending;
};

int alarms_open(struct alarms *alarms, struct error *err);

/* Rings every alarm that is due. A callback may set, clear or free any alarm. */
void alarms_ring(struct alarms *alarms);

/* `time` is on clock_now()'s clock; 0 clears the alarm. */
void alarm_set(struct alarms *alarms, struct alarm *alarm, double time);
