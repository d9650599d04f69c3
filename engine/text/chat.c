#include "engine/text/chat.h"

int chat_open(struct chat **chat, const char *folder, const struct tokenizer *tokenizer,
              struct error *err)
{
    (void)tokenizer;
    *chat = NULL;
    return error_set(err, -ENOTSUP, "%s: chat templates are not supported yet", folder);
}

void chat_close(struct chat *chat)
{
    free(chat);
}

int chat_encode(struct tokens *out, const struct chat *chat, const struct chat_message *messages,
                int count, struct error *err)
{
    (void)out, (void)chat, (void)messages, (void)count;
    return error_set(err, -ENOTSUP, "chat templates are not supported yet");
}
