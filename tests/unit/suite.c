#include "tests/unit/suite.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

const char *test_data(const char *name)
{
    static char path[PATH_MAX];
    const char *source = getenv("CATD_SOURCE");
    snprintf(path, sizeof path, "%s/tests/data/%s", source ? source : "..", name);
    return path;
}

int main(void)
{
    /* check's own limit of 4 s would make every test a timed one on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "300", 0);
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int run = srunner_ntests_run(runner);
    srunner_free(runner);
    return failed || !run ? EXIT_FAILURE : EXIT_SUCCESS;
}
