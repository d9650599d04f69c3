#include "engine/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 0))) static void format_line(struct error *err, const char *format,
                                                              va_list arguments)
{
    vsnprintf(err->message, sizeof err->message, format, arguments);
    for (char *c = err->message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
}

void error_format(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    format_line(err, format, arguments);
    va_end(arguments);
}

void error_prefix(struct error *err, const char *format, ...)
{
    struct error cause = *err, context;
    va_list arguments;
    va_start(arguments, format);
    format_line(&context, format, arguments);
    va_end(arguments);
    error_format(err, "%s: %s", context.message, cause.message);
}

const char *error_name(int errno_value)
{
    return strerror(errno_value);
}
