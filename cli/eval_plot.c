/* A panel for each measure, a line for each length, a point for each chunk size. Time is on a log
 * scale, so that equal speed-ups look equal at every length. No text of the user's is drawn. */
#include "cli/eval_report.h"

#include <math.h>

enum { PANEL_WIDTH = 440, PANEL_HEIGHT = 320, ACROSS = 2, LEGEND = 34, LEGEND_STEP = 106 };
enum { LEFT = 52, RIGHT = PANEL_WIDTH - 20, TOP = 34, BOTTOM = PANEL_HEIGHT - 50 };

/* Okabe and Ito's palette, which people with a colour deficiency can tell apart. */
static const char *const colours[EVAL_MAX_LENGTHS] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                      "#e69f00", "#56b4e9", "#000000", "#999999"};

struct axis {
    double low, high;
};

struct panel {
    const struct eval_results *results;
    const struct measure *measure;
    struct axis log_time, quality;
};

static double log_time_of(const struct eval_cell *cell)
{
    return log10(tally_geometric_mean(&cell->request).value);
}

/* fmin() and fmax() pass over a NaN. */
static void include(struct axis *axis, double value)
{
    *axis = (struct axis){fmin(axis->low, value), fmax(axis->high, value)};
}

static void widen(struct axis *axis, double least)
{
    double margin = fmax(0.06 * (axis->high - axis->low), least);
    *axis = (struct axis){axis->low - margin, axis->high + margin};
}

/* Returns false if there is nothing to plot. */
static bool fit_axes(struct panel *panel)
{
    const struct eval_subject *subject = &panel->results->subject;
    panel->log_time = panel->quality = (struct axis){NAN, NAN};
    for (int i = 0; i < subject->length_count; i++) {
        for (int j = 0; j < subject->chunk_size_count; j++) {
            const struct eval_cell *cell = &panel->results->cells[i][j];
            struct estimate estimate = measure_of(panel->measure, cell, subject->lengths[i]);
            include(&panel->log_time, log_time_of(cell));
            include(&panel->quality, estimate.value);
            include(&panel->quality, estimate.low);
            include(&panel->quality, estimate.high);
        }
    }
    widen(&panel->log_time, 0.03);
    widen(&panel->quality, 0.5);
    return panel->measure->kind != PERPLEXITY && isfinite(panel->quality.high - panel->quality.low);
}

static double place(struct axis axis, double value, double from, double to)
{
    return from + (to - from) * (value - axis.low) / (axis.high - axis.low);
}

/* The smallest of 1, 2 or 5 times a power of ten that is at least `least`. */
static double round_step(double least)
{
    double power = pow(10, floor(log10(least))), digit = least / power;
    return power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
}

static void draw_grid_line(struct text_buffer *svg, double x1, double y1, double x2, double y2)
{
    text_printf(svg, "<path d='M%.1f %.1fL%.1f %.1f' stroke='#ddd'/>\n", x1, y1, x2, y2);
}

static void draw_label(struct text_buffer *svg, double x, double y, const char *anchor,
                       double value)
{
    text_printf(svg, "<text x='%.1f' y='%.1f' text-anchor='%s'>%g</text>\n", x, y, anchor, value);
}

static void draw_axes(struct text_buffer *svg, const struct panel *panel)
{
    struct axis quality = panel->quality, time = panel->log_time;
    double step = round_step((quality.high - quality.low) / 7);
    for (int tick = (int)ceil(quality.low / step); tick * step <= quality.high; tick++) {
        double y = place(quality, tick * step, BOTTOM, TOP);
        draw_grid_line(svg, LEFT, y, RIGHT, y);
        draw_label(svg, LEFT - 6, y + 4, "end", tick * step);
    }
    /* Even steps, each moved to a round number near it. */
    for (int tick = 1; tick < 10; tick += 2) {
        double spacing = (time.high - time.low) / 10, near = pow(10, time.low + tick * spacing);
        double unit = round_step(near * (1 - pow(10, -spacing)) / 2.5);
        double seconds = unit * round(near / unit), x = place(time, log10(seconds), LEFT, RIGHT);
        draw_grid_line(svg, x, TOP, x, BOTTOM);
        draw_label(svg, x, BOTTOM + 16, "middle", seconds);
    }
    text_printf(svg, "<text x='%d' y='%d' font-weight='bold'>%s</text>\n", LEFT, TOP - 12,
                panel->measure->title);
    text_printf(svg,
                "<text x='%d' y='%d' text-anchor='middle'>Seconds for the prompt and %d new "
                "tokens; labels are chunk sizes</text>\n",
                (LEFT + RIGHT) / 2, BOTTOM + 36, EVAL_REPLY_TOKENS);
}

static void draw_line(struct text_buffer *svg, const struct panel *panel, int row)
{
    const struct eval_subject *subject = &panel->results->subject;
    const char *colour = colours[row];
    double last_x = NAN, last_y = NAN;
    text_printf(svg, "<g fill='%s'>\n", colour);
    for (int i = 0; i < subject->chunk_size_count; i++) {
        const struct eval_cell *cell = &panel->results->cells[row][i];
        struct estimate estimate = measure_of(panel->measure, cell, subject->lengths[row]);
        double x = place(panel->log_time, log_time_of(cell), LEFT, RIGHT);
        double y = place(panel->quality, estimate.value, BOTTOM, TOP);
        if (isnan(y))
            break;
        if (i > 0)
            text_printf(svg, "<path d='M%.1f %.1fL%.1f %.1f' stroke='%s' stroke-width='2'/>\n",
                        last_x, last_y, x, y, colour);
        if (!isnan(estimate.low))
            text_printf(svg, "<path d='M%.1f %.1fV%.1f' stroke='%s' opacity='0.5'/>\n", x,
                        place(panel->quality, estimate.low, BOTTOM, TOP),
                        place(panel->quality, estimate.high, BOTTOM, TOP), colour);
        text_printf(svg, "<circle cx='%.1f' cy='%.1f' r='3.5'/>\n", x, y);
        draw_label(svg, x + 6, y - 5, "start", subject->chunk_sizes[i]);
        last_x = x, last_y = y;
    }
    text_printf(svg, "</g>\n");
}

/* Draws after `panels` others, and returns how many there are then. */
static int draw_panels(struct text_buffer *svg, const struct eval_results *results,
                       const struct measure *measures, int panels)
{
    for (const struct measure *measure = measures; measure->key; measure++) {
        struct panel panel = {.results = results, .measure = measure};
        if (!fit_axes(&panel))
            continue;
        text_printf(svg, "<g transform='translate(%d %d)'>\n", panels % ACROSS * PANEL_WIDTH,
                    LEGEND + panels / ACROSS * PANEL_HEIGHT);
        draw_axes(svg, &panel);
        for (int row = 0; row < results->subject.length_count; row++)
            draw_line(svg, &panel, row);
        text_printf(svg, "</g>\n");
        panels++;
    }
    return panels;
}

void eval_plot(struct text_buffer *svg, const struct eval_results *results)
{
    CLEANUP(text_release) struct text_buffer body = {0};
    int panels = draw_panels(&body, results, quality_measures, 0);
    panels = draw_panels(&body, results, answer_measures, panels);
    for (int row = 0; row < results->subject.length_count; row++)
        text_printf(&body, "<text x='%d' y='22' fill='%s'>&#9679; %d tokens</text>\n",
                    LEFT + row * LEGEND_STEP, colours[row], results->subject.lengths[row]);
    int width = ACROSS * PANEL_WIDTH, height = LEGEND + DIV_UP(panels, ACROSS) * PANEL_HEIGHT;
    text_printf(svg,
                "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' width='%d' "
                "font-family='sans-serif' font-size='12'>\n<title>Quality against time</title>\n"
                "<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n",
                width, height, width, body.failed ? "" : body.data);
    svg->failed |= body.failed;
}
