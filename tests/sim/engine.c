/* The fake engine. It computes nothing, but it remembers what each page holds, so a sequence that
 * reads a page meant for another text is caught: that is the promise of the same bytes. */
#include "tests/sim/sim.h"

static uint64_t mix(uint64_t hash, uint64_t value)
{
    return random_next(&(struct random){hash ^ value});
}

/* What an ordered page holds once the sequence has reached `position`. */
static uint64_t expected(struct sim_sequence *sim, const struct slice *slice, int page,
                         int position)
{
    const struct layout *layout = &slice->layout;
    if (layout_sealing_tokens(layout, page) > position)
        return mix(sim->name, page);
    for (; sim->hashed <= page; sim->hashed++) {
        int index = sim->hashed, first = index ? layout_sealing_tokens(layout, index - 1) : 0;
        uint64_t hash = index ? sim->page_hashes[index - 1] : 0;
        hash = mix(hash, layout_page_variant(layout, index));
        for (int i = first, end = layout_sealing_tokens(layout, index); i < end; i++)
            hash = hash * 1000003 + slice->tokens[i];
        sim->page_hashes[index] = hash;
    }
    return sim->page_hashes[page];
}

static void run_slice(struct replica *replica, const struct slice *slice)
{
    struct sim_sequence *sim = slice->owner;
    const struct layout *layout = &slice->layout;
    bool resumes = sim->sequence.resumes;
    int written = resumes ? 0 : layout_ordered_pages(layout, slice->start);
    int first = resumes ? 0 : layout_retired_pages(layout, slice->start);
    for (int i = first, end = layout_ordered_pages(layout, slice->end); i < end; i++) {
        int32_t page = slice->ordered_pages[i];
        bool sealed = layout_sealing_tokens(layout, i) <= slice->start;
        if (sealed || i < written)
            REQUIRE(replica, replica->contents[page] == expected(sim, slice, i, slice->start),
                    "ordered page %d holds another text", i);
        if (sealed)
            continue;
        const struct page *entry = &replica->scheduler->table.pages[page];
        REQUIRE(replica, entry->holders == 1 && !entry->serial, "a shared page is written");
        replica->contents[page] = expected(sim, slice, i, slice->end);
    }
    written = resumes ? 0 : layout_kept_pages(layout, slice->start);
    for (int i = 0; i < layout_kept_pages(layout, slice->end); i++) {
        uint64_t *content = &replica->contents[slice->kept_pages[i]], own = mix(~sim->name, i);
        REQUIRE(replica, i >= written || *content == own, "kept page %d holds another text", i);
        *content = own;
    }
}

double fake_run(struct replica *replica, const struct batch *batch)
{
    const struct machine *machine = &replica->scenario->machine;
    struct load load = {.fresh_pages = replica->scheduler->table.touched - replica->touched_pages};
    replica->touched_pages = replica->scheduler->table.touched;
    for (const struct slice *slice = batch->slices; slice < batch->slices + batch->count; slice++) {
        const struct sim_sequence *sim = slice->owner;
        run_slice(replica, slice);
        load_add_slice(&load, &slice->layout, slice->start, slice->end, sim->sequence.resumes);
    }
    if (machine->exact)
        return cost_of_step(&replica->scheduler->cost, &load);
    struct random *random = &replica->random;
    double seconds = machine_seconds(machine, &load);
    if (machine->jitter > 0)
        seconds *= exp(machine->jitter * random_normal(random));
    if (replica->now >= machine->slow_from && replica->now < machine->slow_until)
        seconds *= machine->slowdown;
    return seconds +
           (random_uniform(random) < machine->hiccups ? 0.02 * random_uniform(random) : 0);
}
