#include "engine/model/solo.h"

struct solo {
    struct model *model;
    struct batch batch;
    int32_t pages[];
};

int solo_open(struct solo **out, struct model *model, const struct layout *layout, int capacity,
              struct error *err)
{
    int ordered = layout_ordered_pages(layout, capacity);
    int pages = ordered + layout_kept_pages(layout, capacity);
    CLEANUP(solo_close) struct solo *solo = calloc(1, sizeof *solo + pages * sizeof(int32_t));
    if (!solo)
        return error_memory(err);
    for (int i = 0; i < pages; i++)
        solo->pages[i] = i;
    solo->model = model;
    solo->batch.count = 1;
    solo->batch.slices[0] = (struct slice){
        .lists = model_new_lists(model, layout, capacity),
        .layout = *layout,
        .ordered_pages = solo->pages,
        .kept_pages = solo->pages + ordered,
    };
    if (!solo->batch.slices[0].lists)
        return error_memory(err);
    TRY(model_reserve_pages(model, pages, err));
    *out = TAKE(solo);
    return 0;
}

void solo_close(struct solo *solo)
{
    if (solo)
        free(solo->batch.slices[0].lists);
    free(solo);
}

void solo_keep(struct solo *solo, enum keeping keeping)
{
    solo->batch.slices[0].lists->keeping = keeping;
}

int solo_run(struct solo *solo, const int32_t *tokens, int end, int rows, logits_reader *reader,
             void *context, struct error *err)
{
    struct slice *slice = &solo->batch.slices[0];
    slice->tokens = tokens;
    while (slice->end < end) {
        slice->start = slice->end;
        slice->end = layout_slice_end(&slice->layout, slice->start, end, rows);
        TRY(model_run(solo->model, &solo->batch, reader, context, err));
    }
    return 0;
}

void solo_rewind(struct solo *solo, int position)
{
    struct slice *slice = &solo->batch.slices[0];
    const struct layout *layout = &slice->layout;
    slice->end = position - (layout->summarises ? position % layout->chunk_size : 0);
    if (layout_retired_pages(layout, position) < slice->lists->folded_spans * SPAN_PAGES)
        lists_clear(slice->lists);
}

int solo_trace(struct model *model, const struct tracer *tracer, const int32_t *tokens, int count,
               int rows, struct error *err)
{
    CLEANUP(solo_close) struct solo *solo = NULL;
    TRY(solo_open(&solo, model, &(struct layout){.chunk_size = 1, .prompt_tokens = count}, count,
                  err));
    model_trace(model, tracer);
    int status = solo_run(solo, tokens, count, rows, NULL, NULL, err);
    model_trace(model, NULL);
    return status;
}
