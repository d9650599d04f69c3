/* What every check program shares. A program defines test_suite(); main() is in suite.c. */
#pragma once

#include <check.h>

Suite *test_suite(void);

/* The path of a file under tests/data, valid until the next call. */
const char *test_data(const char *name);

/* Fails the test with the error's message unless the call succeeds. */
#define ck_assert_ok(call, err) ck_assert_msg((call) >= 0, "%s: %s", #call, (err).message)
