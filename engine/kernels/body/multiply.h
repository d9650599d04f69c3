/* Rows times a panel of weights. */
#pragma once

INLINE void multiply_rows(const struct product *p, enum format format, int first_row, int rows,
                          struct prefetcher *prefetcher)
{
    floats totals[TILE_ROWS][VECTORS];
    EACH_ROW (r) {
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            totals[r][v] = (floats){0};
    }
    struct inputs inputs = {p->operand + first_row * p->operand_stride, p->operand_stride};
    const char *tile = p->panel + PANEL_HEADER;
    for (int block = p->blocks; block > 0; block--) {
        prefetch_step(prefetcher);
        for (int strip = 0; strip < VECTORS; strip += STRIP) {
            floats part[TILE_ROWS][STRIP];
            tile_product(part, format, rows, inputs, tile, strip, false);
            EACH_ROW (r)
                EACH_VECTOR (v) {
                    totals[r][strip + v] =
                        fused(part[r][v], input_scale(format, inputs, r), totals[r][strip + v]);
                }
        }
        inputs.first += operand_bytes(format, 1);
        tile += tile_bytes(format);
    }
    const floats *scales = (const floats *)p->panel;
    bool accumulate = p->accumulate;
    EACH_ROW (r) {
        floats *out = (floats *)(p->out + (first_row + r) * p->out_stride);
        UNROLL
        for (int v = 0; v < VECTORS; v++)
            out[v] = fused(totals[r][v], scales[v], accumulate ? out[v] : (floats){0});
    }
}

INLINE void multiply_as(const struct product *p, enum format format)
{
    struct prefetcher prefetcher =
        prefetcher_over(p->ahead, DIV_UP(p->rows, TILE_ROWS) * p->blocks);
    for (int row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row);
#define CALL(constant) multiply_rows(p, format, row, constant, &prefetcher)
        WITH_CONSTANT_ROWS(rows, CALL)
#undef CALL
    }
}

static void multiply(const struct product *product)
{
    if (product->format == FORMAT_F32)
        multiply_as(product, FORMAT_F32);
    else if (product->format == FORMAT_INT8)
        multiply_as(product, FORMAT_INT8);
    else
        multiply_as(product, FORMAT_INT4);
}
