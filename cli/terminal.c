#include "cli/terminal.h"

#include "engine/base/clock.h"
#include "engine/base/macros.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 24, FIGURES_WIDTH = 22, NARROWEST = 60 };

/* A task that ends within the first interval is never mentioned. */
static const double bar_interval = 0.1, first_line_interval = 1, line_interval = 10;

static struct {
    char name[256];
    double started, done_at_start, next_report;
    bool mentioned, bar_showing;
} task;

void terminal_erase_bar(void)
{
    if (task.bar_showing)
        fputs("\r\033[K", stderr);
    task.bar_showing = false;
}

static int terminal_width(void)
{
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
        return 80;
    return MAX(size.ws_col, NARROWEST);
}

/* A bar wider than the terminal would wrap, and leave a line behind each time it is drawn. */
static void draw_bar(double fraction, const char *time)
{
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < (int)(fraction * BAR_WIDTH) ? '#' : '-';
    fprintf(stderr, "\r%.*s [%s] %3d%% %s\033[K", terminal_width() - BAR_WIDTH - FIGURES_WIDTH,
            task.name, bar, (int)(100 * fraction), time);
    task.bar_showing = true;
}

static void show_progress(double done, double total, double now, bool on_terminal)
{
    char time[32] = "";
    double advanced = done - task.done_at_start;
    if (advanced > 0) {
        int left = (int)MIN((now - task.started) * (total - done) / advanced + 1, 59999);
        snprintf(time, sizeof time, "%d:%02d left", left / 60, left % 60);
    }
    if (on_terminal)
        draw_bar(done / total, time);
    else
        fprintf(stderr, "%s: %d%%%s%s\n", task.name, (int)(100 * done / total), *time ? ", " : "",
                time);
    task.mentioned = true;
    task.next_report = now + (on_terminal ? bar_interval : line_interval);
}

static void on_progress(void *context, const char *name, double done, double total)
{
    (void)context;
    double now = clock_now();
    if (strncmp(name, task.name, sizeof task.name - 1) != 0) {
        terminal_erase_bar();
        snprintf(task.name, sizeof task.name, "%s", name);
        task.started = now;
        task.done_at_start = done;
        task.next_report = now + (isatty(STDERR_FILENO) ? bar_interval : first_line_interval);
        task.mentioned = false;
    }
    if (done >= total) {
        terminal_erase_bar();
        if (task.mentioned)
            fprintf(stderr, "%s: done in %.1f s\n", task.name, now - task.started);
        task.name[0] = '\0';
    } else if (now >= task.next_report) {
        show_progress(done, total, now, isatty(STDERR_FILENO));
    }
}

static void on_warning(void *context, const char *message)
{
    (void)context;
    terminal_erase_bar();
    fprintf(stderr, "catd: warning: %s\n", message);
}

const struct reporter *terminal_reporter(void)
{
    static const struct reporter reporter = {.progress = on_progress, .warning = on_warning};
    return &reporter;
}

int terminal_fail(const struct error *err)
{
    terminal_erase_bar();
    fprintf(stderr, "catd: %s\n", err->message);
    return EXIT_FAILURE;
}
