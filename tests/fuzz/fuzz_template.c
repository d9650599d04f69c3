/* The input is a template. Its length sets the limits, so that they strike at every point. */
#include "engine/base/macros.h"
#include "engine/text/template/template.h"
#include "engine/text/utf8.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text source = {(const char *)data, size};
    source.size = utf8_valid_size(source);
    struct error err;
    CLEANUP(template_job_release)
    struct template_job job = {.steps_left = 50 * size, .bytes_left = 100 * size, .err = &err};
    struct value variables = value_container(&job, VALUE_DICT);
    struct string message = {text_of(" é\n@"), "\1\1\1\1\1"};
    value_put(&job, variables, STRING(string_of("m")), STRING(message));
    struct string out = template_render(&job, template_parse(&job, source), variables);
    if (job.depth || (!job.status && utf8_valid_size(out.text) != out.text.size))
        abort();
    /* Unless the template can spell it, an @ comes from the message and must be marked. */
    if (job.status || memchr(data, '@', size) || memchr(data, '\\', size))
        return 0;
    for (size_t i = 0; i < out.text.size; i++)
        if (out.text.data[i] == '@' && !out.marks[i])
            abort();
    return 0;
}
