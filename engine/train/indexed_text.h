/* One file of a corpus, with random access to its clean text: no byte-order mark, and only "\n" for
 * line ends. Its index takes 16 bytes for every 64 KiB. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/text_buffer.h"
#include "engine/text/tokens.h"

struct indexed_text {
    const char *path;
    int fd;
    int64_t stored_size, scanned; /* bytes on disk */
    int64_t size, line;           /* of the clean text scanned so far */
    struct text_buffer index;
};

/* Borrows the path. Release the file after a failure too. */
int indexed_text_open(struct indexed_text *file, const char *path, struct error *err);
void indexed_text_release(struct indexed_text *file);

/* Checks and indexes the next piece, and replaces `clean` by its text. Call it until `scanned`
 * reaches `stored_size`. An error gives the line and byte of what is not UTF-8 text. */
int indexed_text_scan(struct text_buffer *clean, struct indexed_text *file, struct error *err);

/* Appends bytes [start, end) of the clean text. */
int indexed_text_read(struct text_buffer *out, const struct indexed_text *file, int64_t start,
                      int64_t end, struct error *err);
