/* An engine whose step never ends, linked in place of the real one. It shows what the server does
 * alone, and behaves in ways that the real one cannot be made to. A byte is a token. */
#pragma once

#include "engine/engine.h"

#include <semaphore.h>
#include <stdatomic.h>

/* The prompt's first byte chooses what happens. Any other gets one token, "x", and no more. */
enum {
    STUCK_SILENT = 's',     /* no token at all */
    STUCK_FAILS = 'f',      /* the token, then a failure */
    STUCK_GUSHES = 'g',     /* tokens without end, faster than they can be taken */
    STUCK_BUSY = 'b',       /* refused, for 2.5 s */
    STUCK_TOKENIZING = 't', /* engine_tokenize() waits for `tokenizer_gate` */
};

struct engine {
    atomic_int jobs;
    sem_t *tokenizer_gate, *at_gate; /* the second is posted before each wait for the first */
    void (*wake)(void *context);
    void *wake_context;
};
