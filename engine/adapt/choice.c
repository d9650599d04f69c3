#include "engine/adapt/choice.h"

void choosing_place(struct choosing *choosing, struct arena *arena, int lists)
{
    choosing->lists = lists;
    ARENA_PLACE(arena, choosing->scores, (size_t)lists * LESSON_OLD);
    ARENA_PLACE(arena, choosing->kept, (size_t)lists * LESSON_OLD);
    ARENA_PLACE(arena, choosing->candidates, (size_t)lists * SPAN_TOKENS);
}

/* The entries of a span that compete: all but the sinks. */
static int rivals(const struct choosing *choosing, int span)
{
    return choosing->lists * (SPAN_TOKENS - (span ? 0 : SINK_TOKENS));
}

static int rival(const struct choosing *choosing, int span, int index)
{
    int token = (span + 1) * SPAN_TOKENS - 1 - index / choosing->lists;
    return index % choosing->lists * LESSON_OLD + token;
}

void choosing_forward(struct choosing *choosing, int chunk_size)
{
    for (int entry = 0; entry < choosing->lists * LESSON_OLD; entry++)
        choosing->kept[entry] = entry % LESSON_OLD < SINK_TOKENS;
    for (int span = 0; span < LESSON_SPANS; span++) {
        int count = rivals(choosing, span), quota = count / chunk_size;
        for (int i = 0; i < count; i++) {
            int entry = rival(choosing, span, i);
            choosing->candidates[i] = (struct candidate){choosing->scores[entry], 1, entry};
        }
        candidates_select(choosing->candidates, count, quota);
        choosing->cuts[span] = choosing->candidates[quota - 1].key;
        for (int i = 0; i < quota; i++)
            choosing->kept[choosing->candidates[i].id] = true;
    }
}

/* Of the chance to stay, by the score. */
static float slope(const struct choosing *choosing, int span, int entry, float temperature)
{
    float distance = fabsf(choosing->scores[entry] - choosing->cuts[span]) / temperature;
    float odds = expf(-fminf(distance, 30));
    return odds / ((1 + odds) * (1 + odds) * temperature);
}

/* The quota is fixed, so an entry that rises pushes out others near the cut, and pays their mean
 * effect. */
void choosing_backward(float *d_scores, const struct choosing *choosing, const float *effects,
                       float temperature)
{
    for (int span = 0; span < LESSON_SPANS; span++) {
        double weighed = 0, slopes = 0;
        for (int i = 0; i < rivals(choosing, span); i++) {
            int entry = rival(choosing, span, i);
            float own = slope(choosing, span, entry, temperature);
            weighed += own * effects[entry];
            slopes += own;
        }
        float displaced = (float)(weighed / slopes);
        for (int i = 0; i < rivals(choosing, span); i++) {
            int entry = rival(choosing, span, i);
            d_scores[entry] +=
                slope(choosing, span, entry, temperature) * (effects[entry] - displaced);
        }
    }
}
