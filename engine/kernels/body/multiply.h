/* Rows times a panel of weights. */
#pragma once

INLINE void multiply_rows(const struct product *p, enum format format, int first_row, int rows,
                          struct prefetcher *prefetcher)
{
    bool accumulate = p->accumulate;
    size_t out_stride = p->out_stride;
    for (int strip = 0; strip < VECTORS; strip += strip_vectors(rows)) {
        floats totals[TILE_ROWS][MAX_STRIP];
        EACH_ROW (r)
            EACH_VECTOR (v)
                totals[r][v] = (floats){0};
        struct inputs inputs = {p->operand + first_row * p->operand_stride, p->operand_stride,
                                false};
        const char *tile = p->panel + PANEL_HEADER;
        for (int block = p->blocks; block > 0; block--) {
            floats part[TILE_ROWS][MAX_STRIP];
            tile_product(part, format, rows, inputs, tile, strip, prefetcher);
            EACH_ROW (r)
                EACH_VECTOR (v)
                    totals[r][v] = fused(part[r][v], input_scale(format, inputs, r), totals[r][v]);
            inputs.first += operand_bytes(format, 1);
            tile += tile_bytes(format);
        }
        const floats *scales = (const floats *)p->panel + strip;
        float *first = p->out + first_row * out_stride;
        EACH_ROW (r) {
            floats *out = (floats *)(first + r * out_stride) + strip;
            EACH_VECTOR (v)
                out[v] = fused(totals[r][v], scales[v], accumulate ? out[v] : (floats){0});
        }
    }
}

INLINE void multiply_as(const struct product *p, enum format format)
{
    struct prefetcher prefetcher =
        prefetcher_over(p->ahead, DIV_UP(p->rows, TILE_ROWS) * p->blocks, 0);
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
