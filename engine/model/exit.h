/* The early exit. Dropping entries saves only attention; this saves the upper layers' weights too,
 * by making an old token's entries for all of them with one product. */
#pragma once

#include "engine/model/pass.h"

struct exit {
    struct arena arena;
    struct exit_map map; /* its weights are packed in `matrix` */
    struct matrix matrix;
    char *features; /* the operand */
};

int exit_pack(struct exit *exit, const struct exit_map *map, const struct pass *pass,
              struct error *err);

/* Before layer 0, notes the exiting rows' embeddings. Before the exit layer, makes their remaining
 * entries and takes them out of the pass. */
void exit_before_layer(struct pass *pass, int layer);
