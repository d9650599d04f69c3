/* Text files of any size, read a little at a time. Opening reads them once, to check and to index
 * them. Offsets count clean text, which has no byte-order mark and only "\n" for line ends, so how
 * a file was saved changes nothing. Once open, a corpus is safe on any number of threads.
 *
 * The end of every file is held out. A part is its share of each file in turn, and is a ring. */
#pragma once

#include "engine/base/reporter.h"
#include "engine/text/tokenizer.h"

#include <signal.h>

enum corpus_part { CORPUS_TRAINING, CORPUS_HELD_OUT };

struct corpus;

/* Borrows the paths. -EINTR once `*stop` is set. */
int corpus_open(struct corpus **corpus, const char *const *paths, int count,
                const struct reporter *reporter, const volatile sig_atomic_t *stop,
                struct error *err);
void corpus_close(struct corpus *corpus);
DEFINE_CLEANUP(struct corpus *, corpus_close)

int64_t corpus_size(const struct corpus *corpus, enum corpus_part part);

/* 48 bits of the clean text's hash. */
int64_t corpus_fingerprint(const struct corpus *corpus);

/* Bytes of a part. Reading starts at the first word from `offset` on. */
struct excerpt {
    enum corpus_part part;
    int64_t offset, size;
};

/* Appends the excerpt's text. */
int corpus_text(struct text_buffer *out, const struct corpus *corpus, struct excerpt excerpt,
                struct error *err);

/* Returns how many of the excerpt's first tokens it stored, at most `capacity`. Between two files
 * goes `separator`, unless that is negative. */
int corpus_tokens(int32_t *tokens, int capacity, const struct corpus *corpus,
                  struct excerpt excerpt, const struct tokenizer *tokenizer, int32_t separator,
                  struct error *err);
