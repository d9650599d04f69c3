#include "cli/config_file.h"

#include "engine/base/file.h"
#include "engine/base/macros.h"

#include <ini.h>
#include <string.h>

struct reading {
    void *settings;
    struct config_values *values;
    const struct usage *usage;
    struct error *err;
};

/* There is always room: a value with its NUL is shorter than its line. */
static const char *keep_unquoted(struct config_values *values, const char *value)
{
    size_t size = strlen(value);
    if (size >= 2 && strchr("\"'", value[0]) && value[size - 1] == value[0]) {
        value++;
        size -= 2;
    }
    char *kept = memcpy(values->text + values->used, value, size);
    kept[size] = '\0';
    values->used += size + 1;
    return kept;
}

static int on_setting(void *context, const char *section, const char *name, const char *value)
{
    (void)section;
    struct reading *reading = context;
    return options_set(reading->settings, reading->usage, name,
                       keep_unquoted(reading->values, value), reading->err) == 0;
}

int config_file_read(void *settings, struct config_values *values, const struct usage *usage,
                     const char *path, struct error *err)
{
    CLEANUP(text_release) struct text_buffer file = {0};
    TRY(file_read(&file, path, CONFIG_FILE_LIMIT, err));
    if (file.size == 0)
        return 0;
    if (strlen(file.data) != file.size)
        return error_set(err, -EINVAL, "%s: holds NUL bytes; save it as UTF-8", path);

    /* inih ends no line at a lone CR, so an opening comment would swallow the whole file. */
    for (char *cr = file.data; (cr = strchr(cr, '\r')); cr++)
        *cr = cr[1] == '\n' ? ' ' : '\n';

    /* By default inih cuts a line at 199 bytes, and joins an indented one to the key above. */
    ini_max_line = CONFIG_FILE_LIMIT + 3;
    ini_allow_multiline = false;
    ini_inline_comment_prefixes = ";#";
    ini_stop_on_first_error = true;

    struct reading reading = {settings, values, usage, err};
    error_format(err, "expected 'name = value'"); /* unless on_setting() knows better */
    int line = ini_parse_string(file.data, on_setting, &reading);
    if (line < 0)
        return error_memory(err);
    return line ? error_wrap(err, -EINVAL, "%s:%d", path, line) : 0;
}
