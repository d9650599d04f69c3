/* How long jobs speak to whoever started them: a terminal, the journal or nobody. */
#pragma once

struct reporter {
    /* `done` rises to `total`, where the task ends. Calls come from one thread, and often. */
    void (*progress)(void *context, const char *task, double done, double total);
    /* One line about something that went wrong and did not stop the job. */
    void (*warning)(void *context, const char *message);
    void *context;
};

/* Both accept a NULL reporter and NULL members. */
void report_progress(const struct reporter *reporter, const char *task, double done, double total);
void report_warning(const struct reporter *reporter, const char *message);
