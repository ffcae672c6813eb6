// JPEG, through libjpeg-turbo.
#include "base/error.h"
#include "image/decoder.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

enum { MAX_JPEG_SCALING = 8, MAX_JPEG_SCANS = 256, ROWS_AT_ONCE = 16, EXIF_MARKER = JPEG_APP0 + 1 };
// Chroma is interpolated differently at the edges of a cropped row.
enum { WINDOW_MARGIN = 8 };
// Older releases of libjpeg-turbo had faults in skipping rows.
enum { CAN_SKIP = LIBJPEG_TURBO_VERSION_NUMBER >= 2001000 };

typedef struct {
    struct jpeg_decompress_struct jpeg; // first, so that libjpeg's pointer to it is one to the whole
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool lacks_end_marker;
} JpegReader;

static void on_error(j_common_ptr jpeg) {
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    error_set("cannot decode the JPEG (%s); replace or remove it", text);
    longjmp(((JpegReader *)jpeg)->escape, 1);
}

// libjpeg only warns of lost data, and paints it grey. Its other warnings are of harmless oddities. At the file's end
// it makes up an end marker, and Huffman decoding then warns again if it needed more data.
static void on_message(j_common_ptr jpeg, int level) {
    JpegReader *reader = (JpegReader *)jpeg;
    int code = level < 0 ? jpeg->err->msg_code : 0;
    bool may_end = reader->jpeg.input_scan_number > 0 && !reader->jpeg.arith_code;
    bool lost = code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
    reader->lacks_end_marker |= code == JWRN_JPEG_EOF;
    if (lost && reader->lacks_end_marker)
        jpeg->err->msg_code = JWRN_JPEG_EOF;
    if (lost || (code == JWRN_JPEG_EOF && !may_end))
        on_error(jpeg);
}

// A file that ends between two scans gives no other warning.
static bool has_all_scans(const struct jpeg_decompress_struct *jpeg) {
    for (int i = 0; i < jpeg->num_components; i++) {
        bool whole = jpeg->comp_info[i].quant_table != NULL;
        for (int j = 0; jpeg->coef_bits && j < DCTSIZE2; j++)
            whole &= jpeg->coef_bits[i][j] == 0;
        if (!whole)
            return fail("the JPEG is cut short, and lacks its last scans; replace or remove it");
    }
    return true;
}

// Each scan is a pass over the whole image, and takes only a few bytes to ask for.
static void limit_scans(j_common_ptr jpeg) {
    JpegReader *reader = (JpegReader *)jpeg;
    if (reader->jpeg.input_scan_number <= MAX_JPEG_SCANS)
        return;
    error_set("the JPEG has more than the limit of %d scans; save it again", MAX_JPEG_SCANS);
    longjmp(reader->escape, 1);
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg) {
    static const char mark[6] = "Exif\0";
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > sizeof mark && memcmp(marker->data, mark, sizeof mark) == 0)
            return exif_orientation(marker->data + sizeof mark, marker->data_length - sizeof mark);
    return 1;
}

// In place. Adobe's files, which are nearly all of them, store the inks inverted.
static void inks_to_rgb(Image *image, bool inverted) {
    int flip = inverted ? 0 : 255;
    for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++) {
        int light = image->pixels[4 * i + 3] ^ flip;
        for (size_t channel = 0; channel < 3; channel++)
            image->pixels[3 * i + channel] = (uint8_t)(((image->pixels[4 * i + channel] ^ flip) * light + 127) / 255);
    }
    image->channels = 3;
}

static void read_rows(struct jpeg_decompress_struct *jpeg, const Image *image, int left, int end) {
    while ((int)jpeg->output_scanline < end) {
        JSAMPROW rows[ROWS_AT_ONCE];
        int first = (int)jpeg->output_scanline, count = MIN(ROWS_AT_ONCE, end - first);
        for (int i = 0; i < count; i++)
            rows[i] = pixel_at(image, left, first + i);
        jpeg_read_scanlines(jpeg, rows, (JDIMENSION)count);
    }
}

// Saves the transforms and the colour conversion of the rest. The first time, all the compressed data is still read, so
// that whether a file is broken does not depend on the window.
static void read_window(struct jpeg_decompress_struct *jpeg, const Image *image, const DecodeTarget *target) {
    Area window = target->find_window(target->context, image);
    JDIMENSION left = (JDIMENSION)MAX(window.left - WINDOW_MARGIN, 0);
    JDIMENSION width = (JDIMENSION)MIN(window.right + WINDOW_MARGIN, image->width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    jpeg_skip_scanlines(jpeg, (JDIMENSION)window.top);
    read_rows(jpeg, image, (int)left, window.bottom);
    if (target->known_valid)
        return;
    if (window.bottom < image->height) // A skip to the very end would read nothing.
        jpeg_skip_scanlines(jpeg, (JDIMENSION)(image->height - 1 - window.bottom));
    read_rows(jpeg, image, (int)left, image->height);
}

static bool read_pixels(Decoder *decoder, struct jpeg_decompress_struct *jpeg, const DecodeTarget *target,
                        StoredImage *stored) {
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xFFFF);
    jpeg_read_header(jpeg, TRUE);
    if (!image_size_ok(jpeg->image_width, jpeg->image_height))
        return false;
    stored->orientation = find_orientation(jpeg);
    int reduction = reduction_for(target, (int)jpeg->image_width, (int)jpeg->image_height, stored->orientation);
    jpeg->scale_num = 1;
    jpeg->scale_denom = (unsigned)MIN(reduction, MAX_JPEG_SCALING);
    stored->reduction = reduction / (int)jpeg->scale_denom;
    bool inks = jpeg->out_color_space == JCS_CMYK;
    if (!inks)
        jpeg->out_color_space = target->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    size_t samples = (size_t)jpeg->image_width * jpeg->image_height * (size_t)jpeg->num_components;
    size_t coefficients = jpeg_has_multiple_scans(jpeg) ? samples * sizeof(JCOEF) : 0;
    jpeg_calc_output_dimensions(jpeg);
    Image *image = &stored->image;
    *image = (Image){(int)jpeg->output_width, (int)jpeg->output_height, jpeg->output_components, NULL};
    if (!decoder_admit(decoder, image, coefficients))
        return false;
    jpeg_start_decompress(jpeg);
    if (!decoder_reserve(decoder, &decoder->pixels, image_bytes(image)))
        return false;
    image->pixels = decoder->pixels.bytes;
    if (target->find_window && CAN_SKIP && stored->orientation == 1 && stored->reduction == 1 && !inks)
        read_window(jpeg, image, target);
    else
        read_rows(jpeg, image, 0, image->height);
    if (inks)
        inks_to_rgb(image, jpeg->saw_Adobe_marker);
    return true;
}

// The reader is the caller's, because this function's own variables would be undefined after a longjmp().
static bool read_guarded(JpegReader *reader, Decoder *decoder, const uint8_t *bytes, size_t size,
                         const DecodeTarget *target, StoredImage *stored) {
    if (setjmp(reader->escape))
        return false;
    jpeg_create_decompress(&reader->jpeg);
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, bytes, size);
    return read_pixels(decoder, &reader->jpeg, target, stored) &&
           (!reader->lacks_end_marker || has_all_scans(&reader->jpeg));
}

bool decode_jpeg(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, StoredImage *stored) {
    JpegReader reader = {.progress.progress_monitor = limit_scans};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    bool ok = read_guarded(&reader, decoder, bytes, size, target, stored);
    jpeg_destroy_decompress(&reader.jpeg);
    if (ok || reader.errors.msg_code != JERR_OUT_OF_MEMORY)
        return ok;
    decoder->starved = true;
    return fail("out of memory while decoding; ask for more memory");
}
