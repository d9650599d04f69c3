/* One passage's way through a model at one chunk size. The prompt is read once, as a request's
 * would be, and what follows is teacher-forced: the passage's own tail, or a probe in its place. */
#pragma once

#include "engine/eval/passage.h"
#include "engine/loaded.h"
#include "engine/model/solo.h"

struct reading {
    const struct loaded *loaded;
    const struct passage *passage;
    struct layout layout;
    struct solo *solo;
    /* What the model predicts for the tokens after the prompt. */
    int32_t choices[PASSAGE_TAIL + 1];
    float logprobs[PASSAGE_TAIL + 1];
    int32_t ids[]; /* the passage's, or its prompt and a probe */
};

/* Takes over the model's pages. */
int reading_open(struct reading **reading, const struct loaded *loaded,
                 const struct passage *passage, int chunk_size, struct error *err);
void reading_close(struct reading *reading);
DEFINE_CLEANUP(struct reading *, reading_close)

/* Runs until `count` tokens after the prompt have been read. */
int reading_advance(struct reading *reading, int count, struct error *err);

/* Goes back to the prompt's end, and puts the probe after it. */
void reading_pose(struct reading *reading, const struct probe *probe);

/* Each adds a loss in nats: of the tail but for its first token, before any probe is posed; or of a
 * probe's answer. The second returns 1 if each token of the answer is the greedy choice. */
int reading_score_tail(double *loss, struct reading *reading, struct error *err);
int reading_score_probe(double *loss, struct reading *reading, const struct probe *probe,
                        struct error *err);
