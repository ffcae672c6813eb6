#include "loader/augment.h"

#include "base/text.h"

#include <string.h>

enum { MEAN_SAMPLES_PER_SIDE = 48, DEFAULT_BLUR_RADIUS = 8, MAX_NOISE = 127 };
static const float LEAST_CROP = 0.05f;    // of a side, whatever jitter and resize add up to
static const float MOSTLY_HIDDEN = 0.75f; // A box that a cutmix covers more than this is dropped.

// A stretch along one axis.
typedef struct {
    float start, size;
} Interval;

// Where the whole source image lies on the canvas, in the canvas's pixels. A mirrored one has a negative width.
typedef struct {
    Interval x, y;
} Placement;

static bool has_zoom(const Augmentation *augmentation) {
    return !augmentation->whole_image && (augmentation->min_crop > 0 || augmentation->max_crop > 0);
}

// A key that is not given has darknet's default.
static void zoom_limits(const Augmentation *augmentation, int width, int *least, int *most) {
    int low = augmentation->min_crop > 0 ? augmentation->min_crop : width;
    int high = augmentation->max_crop > 0 ? augmentation->max_crop : 2 * width;
    *least = MIN(low, high);
    *most = MAX(low, high);
}

DecodeTarget training_target(const LoaderOptions *options, bool detector) {
    const InputShape *input = &options->input;
    const Augmentation *augmentation = &options->augmentation;
    float zoom = detector ? 1 + augmentation->jitter : 1;
    DecodeTarget target = {input->channels, (int)((float)input->width * zoom), (int)((float)input->height * zoom),
                           .antialias = input->antialias, .fit = input->fit};
    if (input->tiling.count) // Each image gets its own, and this is the most that it can be.
        target.least_width = target.least_height = MAX_IMAGE_SIDE;
    if (!detector && has_zoom(augmentation)) {
        int least, most;
        zoom_limits(augmentation, input->width, &least, &most);
        target.least_width = target.least_height = most;
    }
    return target;
}

static int random_share(Random *random, int side, float least, float most) {
    return (int)(random_uniform(random, least, most) * (float)side);
}

int sample_begin(Sample *sample) {
    const Augmentation *augmentation = sample->augmentation;
    Random *random = &sample->random;
    Mix choices[3];
    unsigned count = 0;
    if (augmentation->mixup)
        choices[count++] = MIX_MIXUP;
    if (augmentation->cutmix)
        choices[count++] = MIX_CUTMIX;
    if (augmentation->mosaic)
        choices[count++] = MIX_MOSAIC;
    sample->mix = count > 0 && random_coin(random) ? choices[random_below(random, count)] : MIX_NONE;
    int width = sample->canvas.width, height = sample->canvas.height;
    Area *cut = &sample->cut;
    if (sample->mix == MIX_MOSAIC) {
        cut->left = random_share(random, width, 0.2f, 0.8f);
        cut->top = random_share(random, height, 0.2f, 0.8f);
    } else if (sample->mix == MIX_CUTMIX) {
        int across = random_share(random, width, 0.3f, 0.8f), down = random_share(random, height, 0.3f, 0.8f);
        cut->left = random_share(random, width - across + 1, 0, 1);
        cut->top = random_share(random, height - down + 1, 0, 1);
        cut->right = MIN(cut->left + across, width);
        cut->bottom = MIN(cut->top + down, height);
    }
    return sample->mix == MIX_NONE ? 1 : sample->mix == MIX_MOSAIC ? 4 : 2;
}

// A mosaic's parts are in reading order.
static Area area_of_part(const Sample *sample, int part) {
    Area area = {0, 0, sample->canvas.width, sample->canvas.height};
    if (sample->mix == MIX_MOSAIC) {
        *(part & 1 ? &area.left : &area.right) = sample->cut.left;
        *(part & 2 ? &area.top : &area.bottom) = sample->cut.top;
    }
    return sample->mix == MIX_CUTMIX && part == 1 ? sample->cut : area;
}

static float area_size(Area area) {
    return (float)(area.right - area.left) * (float)(area.bottom - area.top);
}

static void mirror(Interval *range, int side) {
    *range = (Interval){(float)side - range->start, -range->size};
}

// Slides a window over a scaled image by whole pixels, so that at a scale of 1 nothing is interpolated.
static Interval slide(Random *random, float scaled, int window, int side) {
    float slack = rintf(scaled) - (float)window, stretch = (float)side / (float)window;
    float offset = MIN(floorf(random_uniform(random, 0, fabsf(slack) + 1)), fabsf(slack));
    return (Interval){-copysignf(offset, slack) * stretch, scaled * stretch};
}

// Somewhere inside the canvas.
static Interval shrunk(Random *random, float shrink, int side) {
    return slide(random, rintf((float)side * (1 - random_uniform(random, 0, shrink))), side, side);
}

static Placement place_for_classifier(Sample *sample, const Image *image) {
    const Augmentation *augmentation = sample->augmentation;
    Random *random = &sample->random;
    int width = sample->canvas.width, height = sample->canvas.height, window_width = width, window_height = height;
    if (augmentation->whole_image) {
        Interval x = shrunk(random, augmentation->shrink, width);
        return (Placement){x, shrunk(random, augmentation->shrink, height)};
    }
    float across = (float)image->width * random_scale(random, augmentation->aspect), down = (float)image->height;
    float scale = MAX((float)width / across, (float)height / down);
    if (has_zoom(augmentation)) {
        int least, most;
        zoom_limits(augmentation, width, &least, &most);
        scale = (float)(least + (int)random_below(random, (uint64_t)(most - least) + 1)) / MIN(across, down);
        window_width = window_height = MAX(width, height);
    }
    Placement placement;
    placement.x = slide(random, across * scale, window_width, width);
    placement.y = slide(random, down * scale, window_height, height);
    return placement;
}

// The crop along one axis, as fractions of the image.
static Interval jitter_edges(Random *random, float jitter, float near_inset, float far_inset) {
    float start = random_uniform(random, -jitter, jitter) + near_inset;
    float size = 1 - random_uniform(random, -jitter, jitter) - far_inset - start;
    return size >= LEAST_CROP ? (Interval){start, size} : (Interval){start + (size - LEAST_CROP) / 2, LEAST_CROP};
}

static void widen(Interval *crop, float factor) {
    *crop = (Interval){crop->start - crop->size * (factor - 1) / 2, crop->size * factor};
}

static Placement place_for_detector(Sample *sample, const Image *image) {
    const Augmentation *augmentation = sample->augmentation;
    Random *random = &sample->random;
    float width = (float)sample->canvas.width, height = (float)sample->canvas.height;
    float resize = MAX(augmentation->resize, 1), outward = (1 - resize) / 2, inward = (1 - 1 / resize) / 2;
    float near_inset = random_uniform(random, outward, inward), far_inset = random_uniform(random, outward, inward);
    Interval x = jitter_edges(random, augmentation->jitter, near_inset, far_inset);
    Interval y = jitter_edges(random, augmentation->jitter, near_inset, far_inset);
    if (augmentation->letter_box && sample->spread[0] == 0) {
        float excess = x.size * (float)image->width * height / (y.size * (float)image->height * width);
        widen(excess > 1 ? &y : &x, excess > 1 ? excess : 1 / excess);
    }
    return (Placement){{-x.start / x.size * width, width / x.size}, {-y.start / y.size * height, height / y.size}};
}

// Along one axis. A tile may reach a little past the image, or its borders would hardly be seen.
static Interval slide_tile(Random *random, float size, int side, const float *object) {
    float spare = (float)side - size, margin = (float)side / 8;
    float least = MIN(spare, 0) - margin, most = MAX(spare, 0) + margin;
    float start =
        object ? random_uniform(random, 0, (float)side) - *object * size : random_uniform(random, least, most);
    return (Interval){MIN(MAX(start, least), most), size};
}

// It keeps the zoom of an ordinary placement. Half of the tiles are put on an object, since those may be few.
static void place_tile(Sample *sample, const Truth *truths, int count, Placement *placement) {
    Random *random = &sample->random;
    const Box *box = count > 0 && random_coin(random) ? &truths[random_below(random, (uint64_t)count)].box : NULL;
    placement->x =
        slide_tile(random, placement->x.size * sample->spread[0], sample->canvas.width, box ? &box->x : NULL);
    placement->y =
        slide_tile(random, placement->y.size * sample->spread[1], sample->canvas.height, box ? &box->y : NULL);
}

// Brings the near or the far edge of a mosaic's part to the meeting point. A letterbox's bars are slid out of sight.
static void meet(Interval *range, int point, int side, bool after_point, bool letter_box) {
    float low = MIN(range->start, range->start + range->size), high = low + fabsf(range->size);
    float edge = after_point ? 0 : (float)side;
    if (letter_box)
        edge = after_point ? MAX(low, edge) : MIN(high, edge);
    range->start += (float)point - edge;
}

static void find_mean_colour(const Image *image, uint8_t *mean) {
    int step_x = 1 + image->width / MEAN_SAMPLES_PER_SIDE, step_y = 1 + image->height / MEAN_SAMPLES_PER_SIDE;
    for (int channel = 0; channel < image->channels; channel++) {
        int sum = 0, count = 0;
        for (int y = step_y / 2; y < image->height; y += step_y)
            for (int x = step_x / 2; x < image->width; x += step_x, count++)
                sum += pixel_at(image, x, y)[channel];
        mean[channel] = (uint8_t)((sum + count / 2) / MAX(count, 1));
    }
}

// Turns a placement round, about the centre of the canvas, into the map from the canvas back to the source.
static Projection projection_of(const Placement *placement, float angle, const Image *image, const Image *canvas) {
    float scale_x = (float)image->width / placement->x.size, scale_y = (float)image->height / placement->y.size;
    float cosine = cosf(angle), sine = sinf(angle);
    float centre_x = (float)canvas->width / 2, centre_y = (float)canvas->height / 2;
    float first_x = centre_x + cosine * (0.5f - centre_x) - sine * (0.5f - centre_y);
    float first_y = centre_y + sine * (0.5f - centre_x) + cosine * (0.5f - centre_y);
    return (Projection){
        .origin = {(first_x - placement->x.start) * scale_x - 0.5f, (first_y - placement->y.start) * scale_y - 0.5f},
        .across = {cosine * scale_x, sine * scale_y},
        .down = {-sine * scale_x, cosine * scale_y}};
}

// A box's side on the canvas, within `low` and `high`.
static Interval project(const Interval *image, float centre, float size, int low, int high) {
    float middle = image->start + centre * image->size, half = fabsf(size * image->size) / 2;
    float start = MAX(middle - half, (float)low);
    return (Interval){start, MIN(middle + half, (float)high) - start};
}

static float share_within(Interval range, int low, int high) {
    return MAX(0, MIN(range.start + range.size, (float)high) - MAX(range.start, (float)low)) / range.size;
}

static void add_boxes(Sample *sample, int part, const Placement *placement, const Truth *truths, int count) {
    Area area = area_of_part(sample, part), cut = sample->cut;
    float width = (float)sample->canvas.width, height = (float)sample->canvas.height;
    for (const Truth *truth = truths; truth < truths + count; truth++) {
        Interval x = project(&placement->x, truth->box.x, truth->box.w, area.left, area.right);
        Interval y = project(&placement->y, truth->box.y, truth->box.h, area.top, area.bottom);
        float whole = fabsf(truth->box.w * placement->x.size * truth->box.h * placement->y.size);
        if (x.size < 1 || y.size < 1 || x.size * y.size < 0.999f * sample->augmentation->min_visible * whole ||
            (sample->mix == MIX_CUTMIX && part == 0 &&
             share_within(x, cut.left, cut.right) * share_within(y, cut.top, cut.bottom) > MOSTLY_HIDDEN))
            continue;
        // Once the rows are full, a box replaces a random one, which leaves all equally likely to stay.
        int seen = ++sample->boxes_seen;
        int row =
            seen <= sample->max_truths ? sample->truth_count++ : (int)random_below(&sample->random, (uint64_t)seen);
        Box box = {(x.start + x.size / 2) / width, (y.start + y.size / 2) / height, x.size / width, y.size / height};
        if (row < sample->max_truths)
            sample->truths[row] = (Truth){truth->label, 1, box};
    }
}

static void add_label(Sample *sample, int part, int label) {
    float whole = (float)sample->canvas.width * (float)sample->canvas.height;
    float weight = sample->mix == MIX_MIXUP ? 0.5f : area_size(area_of_part(sample, part)) / whole;
    if (sample->mix == MIX_CUTMIX && part == 0)
        weight -= area_size(sample->cut) / whole;
    sample->truths[sample->truth_count++] = (Truth){.label = label, .weight = weight};
}

static bool second_canvas(Sample *sample, Image *canvas) {
    *canvas = sample->canvas;
    bool ok = decoder_reserve(&sample->worker->decoder, &sample->worker->canvas, image_bytes(canvas));
    canvas->pixels = sample->worker->canvas.bytes;
    return ok;
}

// Looks at the image's size, and never at its pixels.
static Projection choose_projection(Sample *sample, const Image *image, const Truth *truths, int count,
                                    Placement *placement) {
    const Augmentation *augmentation = sample->augmentation;
    Random *random = &sample->random;
    const Image *canvas = &sample->canvas;
    *placement = sample->detector ? place_for_detector(sample, image) : place_for_classifier(sample, image);
    if (sample->spread[0] > 0)
        place_tile(sample, truths, count, placement);
    if (augmentation->flip && random_coin(random))
        mirror(&placement->x, canvas->width);
    if (augmentation->flip_vertical && random_coin(random))
        mirror(&placement->y, canvas->height);
    if (sample->detector && sample->mix == MIX_MOSAIC) {
        meet(&placement->x, sample->cut.left, canvas->width, sample->part & 1, augmentation->letter_box);
        meet(&placement->y, sample->cut.top, canvas->height, sample->part & 2, augmentation->letter_box);
    }
    float degrees = sample->detector ? 0 : random_uniform(random, -augmentation->angle, augmentation->angle);
    Projection projection = projection_of(placement, degrees * (float)(M_PI / 180), image, canvas);
    projection.hue = random_uniform(random, -augmentation->hue, augmentation->hue);
    projection.saturation = random_scale(random, augmentation->saturation);
    projection.exposure = random_scale(random, augmentation->exposure);
    return projection;
}

// The source's columns or rows that an area of the canvas shows, with the neighbours that interpolation reads.
static void find_extent(const Projection *projection, Area area, int axis, int side, int *low, int *high) {
    float left = projection->across[axis] * (float)area.left, right = projection->across[axis] * (float)area.right;
    float top = projection->down[axis] * (float)area.top, bottom = projection->down[axis] * (float)area.bottom;
    *low = (int)fminf(fmaxf(projection->origin[axis] + MIN(left, right) + MIN(top, bottom) - 1, 0), (float)side - 1);
    *high = (int)fminf(fmaxf(projection->origin[axis] + MAX(left, right) + MAX(top, bottom) + 3, 1), (float)side);
}

Area sample_window(const void *context, const Image *image) {
    Sample trial = *(const Sample *)context; // It draws the numbers that sample_add() will draw again.
    Placement placement;
    Projection projection = choose_projection(&trial, image, NULL, 0, &placement);
    Area area = area_of_part(&trial, trial.part), window;
    find_extent(&projection, area, 0, image->width, &window.left, &window.right);
    find_extent(&projection, area, 1, image->height, &window.top, &window.bottom);
    return window;
}

static Area area_of_box(const Placement *placement, Box box, Area within) {
    Interval x = project(&placement->x, box.x, box.w, within.left, within.right);
    Interval y = project(&placement->y, box.y, box.h, within.top, within.bottom);
    return (Area){(int)x.start, (int)y.start, (int)ceilf(x.start + x.size), (int)ceilf(y.start + y.size)};
}

// A difficult object or a crowd must not be learnt as background, so it is painted over. Objects in it stay.
static void hide_regions(const Sample *sample, const Image *image, const Projection *projection,
                         const Placement *placement, const Truth *truths, int count, int regions, const Image *canvas) {
    for (int i = count; i < count + regions; i++) {
        Area hidden = area_of_box(placement, truths[i].box, area_of_part(sample, sample->part - 1));
        for (int y = hidden.top; y < hidden.bottom; y++)
            for (int x = hidden.left; x < hidden.right; x++)
                memcpy(pixel_at(canvas, x, y), projection->outside, (size_t)canvas->channels);
    }
    for (int i = 0; regions > 0 && i < count; i++) {
        Area object = area_of_box(placement, truths[i].box, area_of_part(sample, sample->part - 1));
        if (object.right > object.left && object.bottom > object.top)
            sample->kernels->paint(image, projection, object, canvas);
    }
}

bool sample_add(Sample *sample, const Image *image, const Truth *truths, int count, int regions) {
    Placement placement;
    Projection projection = choose_projection(sample, image, truths, count, &placement);
    Image canvas = sample->canvas;
    int part = sample->part++;
    if (sample->detector || sample->augmentation->whole_image)
        find_mean_colour(image, projection.outside);
    if (sample->detector)
        add_boxes(sample, part, &placement, truths, count);
    else
        add_label(sample, part, truths->label);
    bool blends = sample->mix == MIX_MIXUP && part == 1;
    if (blends && !second_canvas(sample, &canvas))
        return false;
    sample->kernels->paint(image, &projection, area_of_part(sample, part), &canvas);
    hide_regions(sample, image, &projection, &placement, truths, count, regions, &canvas);
    if (blends)
        sample->kernels->average(sample->canvas.pixels, canvas.pixels, image_bytes(&canvas));
    return true;
}

static void copy_box(const Image *from, Box box, const Image *to) {
    float width = (float)to->width, height = (float)to->height;
    int left = MAX(0, (int)((box.x - box.w / 2) * width)), top = MAX(0, (int)((box.y - box.h / 2) * height));
    int right = MIN(to->width, (int)ceilf((box.x + box.w / 2) * width));
    int bottom = MIN(to->height, (int)ceilf((box.y + box.h / 2) * height));
    for (int y = top; y < bottom; y++)
        memcpy(pixel_at(to, left, y), pixel_at(from, left, y), (size_t)(right - left) * (size_t)to->channels);
}

static bool blur(Sample *sample) {
    int width = sample->augmentation->blur, radius = width == 1 ? DEFAULT_BLUR_RADIUS : MIN(width / 2, MAX_BLUR_RADIUS);
    Worker *worker = sample->worker;
    Image sharp;
    size_t floats = 2 * (size_t)(sample->canvas.width + radius) * (size_t)sample->canvas.channels;
    if (!second_canvas(sample, &sharp) || !decoder_reserve(&worker->decoder, &worker->rows, floats * sizeof(float)))
        return false;
    memcpy(sharp.pixels, sample->canvas.pixels, image_bytes(&sharp));
    sample->kernels->blur(&sharp, radius, (float *)worker->rows.bytes, &sample->canvas);
    for (int i = 0; sample->detector && width == 1 && i < sample->truth_count; i++)
        copy_box(&sharp, sample->truths[i].box, &sample->canvas);
    return true;
}

bool sample_finish(Sample *sample) {
    const Augmentation *augmentation = sample->augmentation;
    if (augmentation->blur > 0 && random_coin(&sample->random) && !blur(sample))
        return false;
    if (augmentation->gaussian_noise > 0 && random_coin(&sample->random))
        sample->kernels->add_noise(sample->canvas.pixels, image_bytes(&sample->canvas),
                                   (float)MIN(augmentation->gaussian_noise, MAX_NOISE), random_bits(&sample->random));
    return true;
}

void describe_augmentation(const Augmentation *augmentation, bool detector, char *text, size_t capacity) {
    const Augmentation *a = augmentation;
    const bool crops = !detector && !a->whole_image;
    const struct {
        const char *key;
        bool applies, has_value;
        double value, off;
    } keys[] = {
        {"flip", true, false, a->flip, 0},
        {"flip_vertical", true, false, a->flip_vertical, 0},
        {"shrink", a->whole_image, true, a->shrink, 0},
        {"balance", true, false, a->balance, 0},
        {"min_crop", crops, true, a->min_crop, 0},
        {"max_crop", crops, true, a->max_crop, 0},
        {"aspect", crops, true, a->aspect, 1},
        {"angle", !detector, true, a->angle, 0},
        {"jitter", detector, true, a->jitter, 0},
        {"resize", detector, true, MAX(a->resize, 1), 1},
        {"min_visible", detector, true, a->min_visible, 0},
        {"letter_box", detector, false, a->letter_box, 0},
        {"hue", true, true, a->hue, 0},
        {"saturation", true, true, a->saturation, 1},
        {"exposure", true, true, a->exposure, 1},
        {"mixup", true, false, a->mixup, 0},
        {"cutmix", true, false, a->cutmix, 0},
        {"mosaic", true, false, a->mosaic, 0},
        {"blur", true, true, a->blur, 0},
        {"gaussian_noise", true, true, a->gaussian_noise, 0},
    };
    text[0] = '\0';
    for (int i = 0; i < COUNT_OF(keys); i++) {
        if (!keys[i].applies || keys[i].value == keys[i].off)
            continue;
        append_text(text, capacity, "%s%s", text[0] ? ", " : "", keys[i].key);
        if (keys[i].has_value)
            append_text(text, capacity, " %g", keys[i].value);
    }
    if (!text[0])
        append_text(text, capacity, "none");
}
