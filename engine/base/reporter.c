#include "engine/base/reporter.h"

void report_progress(const struct reporter *reporter, const char *task, double done, double total)
{
    if (reporter && reporter->progress)
        reporter->progress(reporter->context, task, done, total);
}

void report_warning(const struct reporter *reporter, const char *message)
{
    if (reporter && reporter->warning)
        reporter->warning(reporter->context, message);
}
