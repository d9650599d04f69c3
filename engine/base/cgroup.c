#include "engine/base/cgroup.h"

#include "engine/base/file.h"
#include "engine/base/macros.h"

#include <math.h>
#include <string.h>

enum { TABLE_LIMIT = 16 << 20 };

struct mount {
    const char *group; /* the group that shows at the mount point: not "/" in many containers */
    const char *point, *type, *options;
};

static char *read_text(struct text_buffer *text, const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct error ignored;
    if (path_format(path, &ignored, "%s/%s", folder, name) < 0 ||
        file_read(text, path, TABLE_LIMIT, &ignored) < 0)
        return NULL;
    return text->data;
}

/* A file's number at `index`. "max", -1 and a missing file all mean no limit. */
static double read_limit(const char *folder, const char *name, int index)
{
    CLEANUP(text_release) struct text_buffer text = {0};
    char *cursor = read_text(&text, folder, name);
    double value = 0;
    for (int i = 0; cursor && i <= index; i++)
        value = strtod(cursor, &cursor);
    return value > 0 ? value : INFINITY;
}

static void tighten(struct cgroup_limits *limits, const char *folder)
{
    /* With no quota either ratio is infinite or NaN, and fmin() passes over both. */
    double v1 =
        read_limit(folder, "cpu.cfs_quota_us", 0) / read_limit(folder, "cpu.cfs_period_us", 0);
    double v2 = read_limit(folder, "cpu.max", 0) / read_limit(folder, "cpu.max", 1);
    limits->cpus = fmin(limits->cpus, fmin(v1, v2));
    /* Past memory.high a process is throttled, which misses deadlines as surely as being killed. */
    static const char *const names[] = {"memory.limit_in_bytes", "memory.max", "memory.high"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        limits->bytes = fmin(limits->bytes, read_limit(folder, names[i], 0));
}

/* mountinfo spells a space or a backslash as a backslash and three octal digits. */
static char *unescape(char *field)
{
    char *out = field;
    for (const char *in = field; *in; out++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return field;
}

/* "ID PARENT DEVICE GROUP POINT OPTIONS... - TYPE SOURCE OPTIONS" */
static bool parse_mount(struct mount *mount, char *line)
{
    char *fields[32];
    int count = 0;
    while (line && count < (int)COUNT_OF(fields))
        fields[count++] = strsep(&line, " ");
    if (count < 10)
        return false;
    *mount = (struct mount){unescape(fields[3]), unescape(fields[4]), fields[count - 3],
                            fields[count - 1]};
    return !strcmp(mount->type, "cgroup") || !strcmp(mount->type, "cgroup2");
}

/* A version 1 mount lists its controllers among its options; version 2 has an empty list. */
static bool mount_serves(const struct mount *mount, const char *controllers)
{
    if (!strcmp(mount->type, "cgroup2") || !*controllers)
        return !strcmp(mount->type, "cgroup2") && !*controllers;
    size_t size = strlen(controllers);
    for (const char *comma = strchr(mount->options, ','); comma; comma = strchr(comma + 1, ','))
        if (!strncmp(comma + 1, controllers, size) && strchr(",", comma[1 + size]))
            return true;
    return false;
}

static void tighten_upwards(struct cgroup_limits *limits, const char *root,
                            const struct mount *mount, const char *group)
{
    size_t hidden = strcmp(mount->group, "/") != 0 ? strlen(mount->group) : 0;
    if (strncmp(group, mount->group, hidden) != 0 || !strchr("/", group[hidden]))
        return;
    char folder[PATH_MAX];
    struct error ignored;
    if (path_format(folder, &ignored, "%s%s%s/", root, mount->point, group + hidden) < 0)
        return;
    char *below = folder + strlen(root) + strlen(mount->point);
    for (char *slash = strrchr(below, '/'); slash; slash = strrchr(below, '/')) {
        *slash = '\0';
        tighten(limits, folder);
    }
}

static void tighten_by_mount(struct cgroup_limits *limits, const char *root,
                             const struct mount *mount)
{
    CLEANUP(text_release) struct text_buffer text = {0};
    for (char *rest = read_text(&text, root, "proc/self/cgroup"); rest;) {
        char *line = strsep(&rest, "\n"); /* "ID:CONTROLLERS:GROUP" */
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && mount_serves(mount, controllers))
            tighten_upwards(limits, root, mount, line);
    }
}

struct cgroup_limits cgroup_limits(const char *root)
{
    struct cgroup_limits limits = {INFINITY, INFINITY};
    CLEANUP(text_release) struct text_buffer text = {0};
    for (char *rest = read_text(&text, root, "proc/self/mountinfo"); rest;) {
        struct mount mount;
        if (parse_mount(&mount, strsep(&rest, "\n")))
            tighten_by_mount(&limits, root, &mount);
    }
    return limits;
}
