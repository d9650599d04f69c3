#include "engine/train/corpus.h"

#include "engine/text/utf8.h"
#include "engine/train/indexed_text.h"

#include <inttypes.h>
#include <openssl/evp.h>

enum {
    SMALLEST_CORPUS = 1000,
    HELD_OUT_SHARE = 20, /* one byte in so many, up to */
    MOST_HELD_OUT = 1 << 20,
    LONGEST_WORD = 64,
    BYTES_PER_TOKEN = 4, /* a first guess */
};

struct corpus {
    int64_t fingerprint;
    int count;
    struct indexed_text files[];
};

struct extent {
    int64_t start, end;
};

static struct extent extent_of(const struct indexed_text *file, enum corpus_part part)
{
    int64_t split = file->size - MIN(file->size / HELD_OUT_SHARE, MOST_HELD_OUT);
    return part == CORPUS_TRAINING ? (struct extent){0, split} : (struct extent){split, file->size};
}

int64_t corpus_size(const struct corpus *corpus, enum corpus_part part)
{
    int64_t size = 0;
    for (int i = 0; i < corpus->count; i++) {
        struct extent extent = extent_of(&corpus->files[i], part);
        size += extent.end - extent.start;
    }
    return size;
}

int64_t corpus_fingerprint(const struct corpus *corpus)
{
    return corpus->fingerprint;
}

static int scan(struct corpus *corpus, EVP_MD_CTX *hash, const struct reporter *reporter,
                const volatile sig_atomic_t *stop, struct error *err)
{
    CLEANUP(text_release) struct text_buffer clean = {0};
    int64_t total = 0, done = 0;
    for (int i = 0; i < corpus->count; i++)
        total += corpus->files[i].stored_size;
    for (struct indexed_text *file = corpus->files; file < corpus->files + corpus->count; file++) {
        while (file->scanned < file->stored_size) {
            if (*stop)
                return error_set(err, -EINTR, "stopped while reading the text");
            TRY(indexed_text_scan(&clean, file, err));
            if (!EVP_DigestUpdate(hash, clean.data, clean.size))
                return error_memory(err);
            report_progress(reporter, "Reading the text", (double)(done + file->scanned),
                            (double)total);
        }
        done += file->stored_size;
    }
    uint8_t sum[EVP_MAX_MD_SIZE];
    if (!EVP_DigestFinal(hash, sum, NULL))
        return error_memory(err);
    for (int i = 0; i < 6; i++)
        corpus->fingerprint = corpus->fingerprint << 8 | sum[i];
    return 0;
}

int corpus_open(struct corpus **out, const char *const *paths, int count,
                const struct reporter *reporter, const volatile sig_atomic_t *stop,
                struct error *err)
{
    CLEANUP(corpus_close)
    struct corpus *corpus = calloc(1, sizeof *corpus + count * sizeof *corpus->files);
    if (!corpus)
        return error_memory(err);
    corpus->count = count;
    for (int i = 0; i < count; i++)
        TRY(indexed_text_open(&corpus->files[i], paths[i], err));
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    int status = hash && EVP_DigestInit(hash, EVP_sha256())
                     ? scan(corpus, hash, reporter, stop, err)
                     : error_memory(err);
    EVP_MD_CTX_free(hash);
    TRY(status);
    int64_t size = corpus_size(corpus, CORPUS_TRAINING) + corpus_size(corpus, CORPUS_HELD_OUT);
    if (size < SMALLEST_CORPUS)
        return error_set(err, -EINVAL,
                         "%s: %" PRId64 " bytes of text are too few; training needs %d",
                         count == 1 ? paths[0] : "all files together", size, SMALLEST_CORPUS);
    *out = TAKE(corpus);
    return 0;
}

void corpus_close(struct corpus *corpus)
{
    for (int i = 0; corpus && i < corpus->count; i++)
        indexed_text_release(&corpus->files[i]);
    free(corpus);
}

struct cursor {
    const struct corpus *corpus;
    struct excerpt rest;
    bool started, ended_file;
    struct text_buffer buffer;
};

static void cursor_release_at_exit(struct cursor *cursor)
{
    text_release(&cursor->buffer);
}

static bool starts_word(struct text text, size_t at)
{
    return at && (uint8_t)text.data[at] <= ' ' && (uint8_t)text.data[at - 1] > ' ';
}

/* Text with no spaces, such as Chinese, is cut between any two characters. */
static size_t first_cut(struct text text, bool at_word)
{
    size_t at = 0;
    for (; at_word && at < MIN(text.size, LONGEST_WORD); at++)
        if (starts_word(text, at))
            return at;
    for (at = 0; at < text.size && (text.data[at] & 0xc0) == 0x80;)
        at++;
    return at;
}

static size_t last_cut(struct text text)
{
    for (size_t back = 1; back < MIN(text.size, LONGEST_WORD); back++)
        if (starts_word(text, text.size - back))
            return text.size - back;
    return text.size;
}

/* Gives up to `wanted` bytes from one file, which must be well above LONGEST_WORD. */
static int cursor_next(struct text *text, struct cursor *cursor, int64_t wanted, struct error *err)
{
    struct excerpt *rest = &cursor->rest;
    const struct indexed_text *files = cursor->corpus->files, *file = files;
    struct extent extent = extent_of(file, rest->part);
    int64_t skip = rest->offset;
    while (skip >= extent.end - extent.start) {
        skip -= extent.end - extent.start;
        file = file + 1 < files + cursor->corpus->count ? file + 1 : files;
        extent = extent_of(file, rest->part);
    }
    int64_t start = extent.start + skip, size = MIN(MIN(wanted, rest->size), extent.end - start);
    cursor->buffer.size = 0;
    TRY(indexed_text_read(&cursor->buffer, file, start, start + size, err));

    *text = (struct text){cursor->buffer.data, cursor->buffer.size};
    size_t first = first_cut(*text, !cursor->started && start > 0);
    *text = text_from(*text, first);
    size_t valid = utf8_valid_size(*text);
    if (text->size - valid > 3)
        return error_set(err, -EINVAL, "%s: changed during training", file->path);
    text->size = valid;
    cursor->started = true;
    cursor->ended_file = start + size == extent.end;
    if (!cursor->ended_file && size < rest->size) {
        text->size = last_cut(*text);
        size = (int64_t)(first + text->size);
    }
    rest->offset += size;
    rest->size -= size;
    return 0;
}

int corpus_text(struct text_buffer *out, const struct corpus *corpus, struct excerpt excerpt,
                struct error *err)
{
    CLEANUP(cursor_release) struct cursor cursor = {.corpus = corpus, .rest = excerpt};
    while (cursor.rest.size > 0) {
        struct text text;
        TRY(cursor_next(&text, &cursor, INT64_MAX, err));
        text_append(out, text.data, text.size);
    }
    return out->failed ? error_memory(err) : 0;
}

int corpus_tokens(int32_t *tokens, int capacity, const struct corpus *corpus,
                  struct excerpt excerpt, const struct tokenizer *tokenizer, int32_t separator,
                  struct error *err)
{
    CLEANUP(cursor_release) struct cursor cursor = {.corpus = corpus, .rest = excerpt};
    int count = 0;
    while (count < capacity && cursor.rest.size > 0) {
        struct text text;
        struct tokens more;
        TRY(cursor_next(&text, &cursor, BYTES_PER_TOKEN * (capacity - count + LONGEST_WORD), err));
        TRY(tokenizer_encode(&more, tokenizer, text, 0, err));
        for (int i = 0; i < more.count && count < capacity; i++)
            tokens[count++] = more.ids[i];
        free(more.ids);
        if (cursor.ended_file && separator >= 0 && count < capacity)
            tokens[count++] = separator;
    }
    return count;
}
