/* Files that a test makes, in an empty working folder of its own. A call that fails, fails the
 * test. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/macros.h"
#include "engine/base/text_buffer.h"
#include "tests/unit/suite.h"

#include <string.h>

/* A suite with one case, `*tcase`, whose tests each get such a folder. */
Suite *scratch_suite(const char *name, TCase **tcase);

/* Makes the folders above `path`. */
void scratch_write(const char *path, const void *bytes, size_t size);
void scratch_write_text(const char *path, const char *text);

/* The caller releases it. */
struct text_buffer scratch_read(const char *path);

/* Copies a file, or the files of a folder. */
void scratch_copy(const char *to, const char *from);

/* Replaces the first occurrence. */
void scratch_replace(const char *path, const char *old, const char *new);

/* Fails the test unless the call fails with a message that holds `text`. */
#define ck_assert_refused(call, err, text)                                                   \
    do {                                                                                     \
        ck_assert_msg((call) < 0, "%s succeeded; expected \"%s\"", #call, text);             \
        ck_assert_msg(strstr((err).message, text), "no \"%s\" in: %s", text, (err).message); \
    } while (0)
