/* A model's chat template: messages in, prompt tokens out. Safe on any number of threads. */
#pragma once

#include "engine/text/tokenizer.h"

struct chat;

/* Reads the template from a model's folder. -ENOENT if it has none; -ENOTSUP, naming the syntax, if
 * it needs something that we lack. The tokenizer must outlive it. */
int chat_open(struct chat **chat, const char *folder, const struct tokenizer *tokenizer,
              struct error *err);
void chat_close(struct chat *chat);
DEFINE_CLEANUP(struct chat *, chat_close)

/* Renders the messages and the opening of the assistant's reply. Only the template makes control
 * tokens: their spellings inside a message stay text. -EINVAL, with its words, if the template
 * rejects the messages. */
int chat_encode(struct tokens *out, const struct chat *chat, const struct chat_message *messages,
                int count, struct error *err);

/* Appends the text that chat_encode() tokenizes. */
int chat_render(struct text_buffer *out, const struct chat *chat,
                const struct chat_message *messages, int count, struct error *err);
