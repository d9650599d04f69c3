/* A function that can fail returns a negative errno code and leaves one line in a struct error.
 * Only the outermost caller shows it. */
#pragma once

#include <errno.h>

struct error {
    char message[512];
};

/* Control characters become '?', so a message is one line whatever input it quotes. */
void error_format(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Puts "CONTEXT: " before the message. */
void error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Each evaluates to its code: `return error_set(err, -EINVAL, "...")`. */
#define error_set(err, code, ...) (error_format(err, __VA_ARGS__), (code))
#define error_wrap(err, code, ...) (error_prefix(err, __VA_ARGS__), (code))
#define error_memory(err) error_set(err, -ENOMEM, "out of memory")

/* "CONTEXT: strerror(errno)", evaluating to -errno. */
#define error_errno(err, ...)                        \
    ({                                               \
        int errno_ = errno > 0 ? errno : EIO;        \
        error_format(err, "%s", error_name(errno_)); \
        error_wrap(err, -errno_, __VA_ARGS__);       \
    })

const char *error_name(int errno_value);
