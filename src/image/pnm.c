// PGM and PPM, in binary or as text. Their header is the width, the height and the value of white.
#include "base/error.h"
#include "image/decoder.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    const uint8_t *at, *end;
} Cursor;

// -1 if no number comes next.
static int64_t next_number(Cursor *cursor) {
    for (bool comment = false; cursor->at < cursor->end; cursor->at++) {
        comment = *cursor->at == '#' || (comment && *cursor->at != '\n' && *cursor->at != '\r');
        if (!comment && !isspace(*cursor->at))
            break;
    }
    int64_t number = -1;
    for (; cursor->at < cursor->end && isdigit(*cursor->at); cursor->at++)
        number = MIN(10 * MAX(number, 0) + (*cursor->at - '0'), INT32_MAX);
    return number;
}

static bool damaged(void) {
    return fail("cannot decode the PPM or PGM, which is cut short or damaged; replace or remove it");
}

bool decode_pnm(Decoder *decoder, const uint8_t *bytes, size_t size, const DecodeTarget *target, StoredImage *stored) {
    Cursor cursor = {bytes + 2, bytes + size};
    int64_t width = next_number(&cursor), height = next_number(&cursor), white = next_number(&cursor);
    if (white < 1 || white > UINT16_MAX || cursor.at++ == cursor.end)
        return damaged();
    bool is_text = bytes[1] < '4';
    bool deep = white > UINT8_MAX;
    Image *image = &stored->image;
    *image = (Image){(int)width, (int)height, bytes[1] == '3' || bytes[1] == '6' ? 3 : 1, NULL};
    if (!image_size_ok(width, height) || !decoder_admit(decoder, &(Image){image->width, image->height, 3, NULL}, 0))
        return false;
    size_t count = image_bytes(image);
    if ((size_t)(cursor.end - cursor.at) < count << (deep && !is_text))
        return damaged();
    if (!decoder_reserve(decoder, &decoder->pixels, count))
        return false;
    image->pixels = decoder->pixels.bytes;
    Levels levels = levels_for(target, (PixelRange){0, (float)white + 1});
    bool is_plain = !is_text && white == UINT8_MAX; // Arrays and the frames of videos come so.
    if (is_plain)
        memcpy(image->pixels, cursor.at, count);
    for (size_t i = 0; !is_plain && i < count; i++) {
        int64_t value = is_text ? next_number(&cursor) : read_unsigned(cursor.at + (i << deep), 1 + deep, true);
        if (value < 0)
            return damaged();
        image->pixels[i] = deep ? level_of(&levels, (float)value) : (uint8_t)(MIN(value, white) * UINT8_MAX / white);
    }
    if (deep)
        levels_finish(&levels, target, decoder);
    stored->reduction = reduction_for(target, image->width, image->height, stored->orientation);
    return true;
}
