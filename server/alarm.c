#include "server/alarm.h"

#include "engine/base/clock.h"
#include "engine/base/macros.h"

#include <math.h>
#include <sys/timerfd.h>

/* Further than any uptime, and within time_t. */
static const double NEVER = 2e9;

int alarms_open(struct alarms *alarms, struct error *err)
{
    TAILQ_INIT(&alarms->pending);
    alarms->armed = NEVER;
    alarms->fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    return alarms->fd < 0 ? error_errno(err, "cannot make a timer") : 0;
}

/* Setting the timer also takes back its readiness. */
static void arm(struct alarms *alarms, double time)
{
    alarms->armed = CLAMP(time, 1e-6, NEVER);
    double whole, fraction = modf(alarms->armed, &whole);
    struct itimerspec when = {.it_value = {(time_t)whole, (long)(fraction * 1e9)}};
    timerfd_settime(alarms->fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void alarms_ring(struct alarms *alarms)
{
    if (clock_now() < alarms->armed)
        return;
    struct alarm *first;
    while ((first = TAILQ_FIRST(&alarms->pending)) && first->time <= clock_now()) {
        alarm_set(alarms, first, 0);
        first->ring(first->context);
    }
    arm(alarms, first ? first->time : NEVER);
}

void alarm_set(struct alarms *alarms, struct alarm *alarm, double time)
{
    if (alarm->time != 0)
        TAILQ_REMOVE(&alarms->pending, alarm, link);
    alarm->time = time;
    if (time == 0)
        return; /* ringing once for nothing is cheaper than a system call each time */

    struct alarm *earlier = TAILQ_LAST(&alarms->pending, alarm_list);
    while (earlier && earlier->time > time)
        earlier = TAILQ_PREV(earlier, alarm_list, link);
    if (earlier)
        TAILQ_INSERT_AFTER(&alarms->pending, earlier, alarm, link);
    else
        TAILQ_INSERT_HEAD(&alarms->pending, alarm, link);
    if (time < alarms->armed)
        arm(alarms, time);
}
