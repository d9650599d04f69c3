#include "tests/unit/scratch.h"

#include "engine/base/file.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

static char folder[PATH_MAX], home[PATH_MAX];

static void enter(void)
{
    char source[PATH_MAX];
    ck_assert(getcwd(home, sizeof home) && realpath(getenv("CATD_SOURCE") ?: "..", source));
    setenv("CATD_SOURCE", source, 1);
    snprintf(folder, sizeof folder, "%s/catd-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void leave(void)
{
    ck_assert(chdir(home) == 0 && nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

Suite *scratch_suite(const char *name, TCase **tcase)
{
    Suite *suite = suite_create(name);
    *tcase = tcase_create(name);
    tcase_add_checked_fixture(*tcase, enter, leave);
    suite_add_tcase(suite, *tcase);
    return suite;
}

void scratch_write(const char *path, const void *bytes, size_t size)
{
    struct error err;
    ck_assert_ok(file_make_parents(path, &err), err);
    unlink(path); /* ext4 flushes a file that is truncated and rewritten */
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void scratch_write_text(const char *path, const char *text)
{
    scratch_write(path, text, strlen(text));
}

struct text_buffer scratch_read(const char *path)
{
    struct text_buffer contents = {0};
    struct error err;
    ck_assert_ok(file_read(&contents, path, 1 << 30, &err), err);
    return contents;
}

void scratch_copy(const char *to, const char *from)
{
    DIR *listing = opendir(from);
    if (!listing) {
        CLEANUP(text_release) struct text_buffer contents = scratch_read(from);
        scratch_write(to, contents.data, contents.size);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char source[PATH_MAX], target[PATH_MAX];
        struct error err;
        ck_assert_ok(path_format(source, &err, "%s/%s", from, entry->d_name), err);
        ck_assert_ok(path_format(target, &err, "%s/%s", to, entry->d_name), err);
        if (*entry->d_name != '.')
            scratch_copy(target, source);
    }
    closedir(listing);
}

void scratch_replace(const char *path, const char *old, const char *new)
{
    CLEANUP(text_release) struct text_buffer before = scratch_read(path);
    CLEANUP(text_release) struct text_buffer after = {0};
    const char *found = memmem(before.data, before.size, old, strlen(old));
    ck_assert_msg(found, "%s does not hold %s", path, old);
    size_t start = found - before.data, end = start + strlen(old);
    text_append(&after, before.data, start);
    text_append(&after, new, strlen(new));
    text_append(&after, before.data + end, before.size - end);
    scratch_write(path, after.data, after.size);
}
