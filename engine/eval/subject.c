#include "engine/eval/subject.h"

#include "engine/base/machine.h"

#include <stdio.h>
#include <string.h>

static void insert_length(struct eval_subject *subject, int length)
{
    int *lengths = subject->lengths, place = 0;
    while (place < subject->length_count && lengths[place] < length)
        place++;
    if (place < subject->length_count && lengths[place] == length)
        return;
    memmove(&lengths[place + 1], &lengths[place], (subject->length_count++ - place) * sizeof(int));
    lengths[place] = length;
}

int subject_describe(struct eval_subject *subject, const struct loaded *loaded,
                     struct eval_lengths lengths, const int *defaults, int room, struct error *err)
{
    const struct model_info *info = model_info(loaded->model);
    *subject = (struct eval_subject){.predictor = loaded->predictor,
                                     .threads = pool_threads(loaded->pool),
                                     .chunk_size_count = loaded->chunk_size_count};
    memcpy(subject->chunk_sizes, loaded->chunk_sizes, sizeof subject->chunk_sizes);
    memcpy(subject->hash, loaded->hash, sizeof subject->hash);
    snprintf(subject->weights, sizeof subject->weights, "%s", info->weights);
    snprintf(subject->kv, sizeof subject->kv, "%s", info->kv);
    snprintf(subject->kernels, sizeof subject->kernels, "%s", info->kernels);
    machine_processor(subject->processor, sizeof subject->processor);

    int context = info->spec->context, longest = context - room;
    if (lengths.count > EVAL_MAX_LENGTHS)
        return error_set(err, -EINVAL, "at most %d lengths can be measured", EVAL_MAX_LENGTHS);
    if (longest < 4)
        return error_set(err, -EINVAL, "a context of %d tokens is too short to measure", context);
    for (int i = 0; i < lengths.count; i++) {
        if (lengths.items[i] > longest)
            return error_set(err, -EINVAL,
                             "a length of %d is too long: the model's context of %d "
                             "tokens allows %d here",
                             lengths.items[i], context, longest);
        insert_length(subject, lengths.items[i]);
    }
    for (; !lengths.count && *defaults; defaults++)
        insert_length(subject, MIN(*defaults, longest));
    return 0;
}
