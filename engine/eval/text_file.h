/* The texts that measurements read. The caller releases `text`, after a failure too. */
#pragma once

#include "engine/base/error.h"
#include "engine/base/text_buffer.h"

/* Refuses a file that is empty or not UTF-8. Drops byte-order marks, and makes CRLF a line feed. */
int text_file_read(struct text_buffer *text, const char *path, struct error *err);

/* Also undoes the spaces before punctuation and the markers of word-tokenized corpora. */
int text_file_read_prose(struct text_buffer *text, const char *path, struct error *err);
