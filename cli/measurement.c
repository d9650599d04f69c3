#include "cli/measurement.h"

#include "engine/base/json_file.h"

#include <stdio.h>

enum { REPORT_FORMAT = 1 };

void subject_print(const struct eval_subject *subject)
{
    printf("%s weights, %s cache, %s kernels, %d thread%s of %s", subject->weights, subject->kv,
           subject->kernels, subject->threads, subject->threads == 1 ? "" : "s",
           subject->processor);
    if (subject->predictor)
        printf("; predictor: %s", subject->predictor);
    putchar('\n');
}

json_t *subject_json(const struct eval_subject *subject)
{
    return json_pack("{s:i, s:s, s:s, s:s, s:s, s:i, s:s, s:s?}", "format", REPORT_FORMAT, "hash",
                     subject->hash, "weights", subject->weights, "kv", subject->kv, "kernels",
                     subject->kernels, "threads", subject->threads, "processor", subject->processor,
                     "predictor", subject->predictor);
}

int report_save(const char *path, json_t *report, struct error *err)
{
    int status = !report ? error_memory(err) : path ? json_file_save(path, report, err) : 0;
    json_decref(report);
    return status;
}
