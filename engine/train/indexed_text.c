#include "engine/train/indexed_text.h"

#include "engine/base/macros.h"
#include "engine/checkpoint/tensor.h"
#include "engine/text/utf8.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE_BYTES = 1 << 16, LONGEST_CHARACTER = 4 };

/* Where a piece starts. No piece ends inside a character or a CRLF. */
struct mark {
    int64_t stored, clean;
};

int indexed_text_open(struct indexed_text *file, const char *path, struct error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *file = (struct indexed_text){.path = path, .line = 1};
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    if (file->fd < 0 || fstat(file->fd, &about) < 0)
        return error_errno(err, "%s", path);
    if (!S_ISREG(about.st_mode))
        return error_set(err, -EINVAL,
                         "%s: is %s; training needs a file that it can read in any order", path,
                         S_ISDIR(about.st_mode) ? "a folder" : "a pipe or a device");
    file->stored_size = about.st_size;
    char start[4] = "";
    if (pread(file->fd, start, 3, 0) < 0)
        return error_errno(err, "%s", path);
    if (!strncmp(start, "\xff\xfe", 2) || !strncmp(start, "\xfe\xff", 2))
        return error_set(err, -EILSEQ, "%s: is UTF-16; save it as UTF-8", path);
    if (!strncmp(start, "\x1f\x8b", 2))
        return error_set(err, -EILSEQ, "%s: is compressed with gzip; unpack it", path);
    file->scanned = strcmp(start, "\xef\xbb\xbf") == 0 ? 3 : 0;
    return 0;
}

void indexed_text_release(struct indexed_text *file)
{
    if (file->path && file->fd >= 0)
        close(file->fd);
    text_release(&file->index);
}

/* Turns CRLF and a lone CR into LF, in place. Returns the new size. */
static size_t mend_line_ends(char *bytes, size_t size)
{
    char *out = memchr(bytes, '\r', size);
    if (!out)
        return size;
    for (const char *in = out, *end = bytes + size; in < end; in++) {
        bool carriage_return = *in == '\r';
        *out++ = (char)(carriage_return ? '\n' : *in);
        in += carriage_return && in + 1 < end && in[1] == '\n';
    }
    return (size_t)(out - bytes);
}

static int read_stored(char *bytes, const struct indexed_text *file, int64_t offset, size_t size,
                       struct error *err)
{
    int status = read_at(bytes, file->fd, offset, size, err);
    return status < 0 ? error_wrap(err, status, "%s", file->path) : 0;
}

int indexed_text_scan(struct text_buffer *clean, struct indexed_text *file, struct error *err)
{
    char bytes[PIECE_BYTES];
    size_t size = MIN(file->stored_size - file->scanned, PIECE_BYTES);
    bool last = file->scanned + (int64_t)size == file->stored_size;
    TRY(read_stored(bytes, file, file->scanned, size, err));
    size_t valid = strnlen(bytes, utf8_valid_size((struct text){bytes, size}));
    /* What is wrong with the last few bytes may only be that they go on in the next piece. */
    bool faulty = valid < size && (last || valid + LONGEST_CHARACTER <= size);
    valid -= !faulty && !last && bytes[valid - 1] == '\r';

    size_t kept = mend_line_ends(bytes, valid);
    for (const char *at = bytes; (at = memchr(at, '\n', bytes + kept - at)); at++)
        file->line++;
    if (faulty)
        return error_set(
            err, -EILSEQ, "%s: line %" PRId64 ", byte %" PRId64 ": 0x%02x is %s", file->path,
            file->line, file->scanned + (int64_t)valid + 1, (uint8_t)bytes[valid],
            bytes[valid] ? "not valid UTF-8" : "not text; is the file binary or UTF-16?");
    text_append(&file->index, &(struct mark){file->scanned, file->size}, sizeof(struct mark));
    file->scanned += (int64_t)valid;
    file->size += (int64_t)kept;
    clean->size = 0;
    text_append(clean, bytes, kept);
    return file->index.failed || clean->failed ? error_memory(err) : 0;
}

static struct mark mark_at(const struct indexed_text *file, size_t piece)
{
    struct mark mark = {file->scanned, file->size};
    if (piece < file->index.size / sizeof mark)
        memcpy(&mark, file->index.data + piece * sizeof mark, sizeof mark);
    return mark;
}

static size_t find_piece(const struct indexed_text *file, int64_t offset)
{
    size_t low = 0, high = file->index.size / sizeof(struct mark);
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(mark_at(file, middle).clean <= offset ? &low : &high) = middle;
    }
    return low;
}

int indexed_text_read(struct text_buffer *out, const struct indexed_text *file, int64_t start,
                      int64_t end, struct error *err)
{
    char bytes[PIECE_BYTES];
    for (size_t piece = find_piece(file, start); start < end; piece++) {
        struct mark mark = mark_at(file, piece), next = mark_at(file, piece + 1);
        size_t size = next.stored - mark.stored;
        TRY(read_stored(bytes, file, mark.stored, size, err));
        if ((int64_t)mend_line_ends(bytes, size) != next.clean - mark.clean)
            return error_set(err, -EINVAL, "%s: changed during training", file->path);
        text_append(out, bytes + (start - mark.clean), MIN(end, next.clean) - start);
        start = next.clean;
    }
    return out->failed ? error_memory(err) : 0;
}
