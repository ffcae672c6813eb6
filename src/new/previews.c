#include "backends/math/box.h"
#include "backends/math/random.h"
#include "base/memory.h"
#include "base/team.h"
#include "image/pixels.h"
#include "loader/loader.h"
#include "loader/store.h"
#include "new/changes.h"

#include <stdlib.h>
#include <string.h>

static const float SURROUNDINGS = 1.2f; // An object's preview shows this many times its size.

typedef struct {
    int image;
    Box box;
} Pick;

typedef struct {
    const Split *split;
    Previews *previews;
    Pick *picks; // Those of one image follow each other.
    int *room;   // for more of each class
    Worker *workers;
} Job;

static int pick(Job *job, int image, int label, Box box) {
    if (job->room[label] == 0)
        return 0;
    job->room[label]--;
    job->previews->labels[job->previews->count] = label;
    job->picks[job->previews->count++] = (Pick){image, box};
    return 1;
}

// An object gives its size to a place that is tried as background.
static void pick_objects(Job *job, int image, int most, int background, Random *random) {
    int count, picked = 0;
    const Truth *truths = split_truths(job->split, image, &count);
    uint64_t order = random_bits(random);
    for (int i = 0; i < count && picked < most; i++) {
        const Truth *truth = &truths[shuffled(order, i, count)];
        Box box = {truth->box.x, truth->box.y, truth->box.w * SURROUNDINGS, truth->box.h * SURROUNDINGS};
        if (!pick(job, image, truth->label, box))
            continue;
        picked++;
        box.x = random_uniform(random, box.w / 2, 1 - box.w / 2);
        box.y = random_uniform(random, box.h / 2, 1 - box.h / 2);
        bool is_empty = true;
        for (int j = 0; is_empty && j < count; j++)
            is_empty = box_intersection(box, truths[j].box) < 0.2f * truths[j].box.w * truths[j].box.h;
        if (is_empty)
            pick(job, image, background, box);
    }
}

// An image's first pick paints all of them. A broken image is named when it is trained on, and here loses its label.
static void paint_picks(void *context, int first, int worker) {
    const Job *job = context;
    const Pick *picks = job->picks;
    if (first > 0 && picks[first].image == picks[first - 1].image)
        return;
    DecodeTarget target = {job->previews->channels, .antialias = true, .fit = FIT_STRETCH};
    int end = first;
    for (; end < job->previews->count && picks[end].image == picks[first].image; end++) {
        target.least_width = MAX(target.least_width, (int)fminf(PREVIEW_SIDE / picks[end].box.w, MAX_IMAGE_SIDE));
        target.least_height = MAX(target.least_height, (int)fminf(PREVIEW_SIDE / picks[end].box.h, MAX_IMAGE_SIDE));
    }
    Image image;
    bool is_read = read_split_image(job->split, &job->workers[worker], picks[first].image, &target, &image);
    for (int i = first; i < end; i++) {
        job->previews->labels[i] = is_read ? job->previews->labels[i] : -1;
        if (!is_read)
            continue;
        Box box = picks[i].box;
        float across = box.w * (float)image.width / PREVIEW_SIDE, down = box.h * (float)image.height / PREVIEW_SIDE;
        Projection projection = {{(box.x - box.w / 2) * (float)image.width + (across - 1) / 2,
                                  (box.y - box.h / 2) * (float)image.height + (down - 1) / 2},
                                 {across, 0},
                                 {0, down},
                                 0,
                                 1,
                                 1,
                                 {128, 128, 128}};
        Image canvas = preview_at(job->previews, i);
        ISA_CHOOSE(pixel_kernels)->paint(&image, &projection, (Area){0, 0, PREVIEW_SIDE, PREVIEW_SIDE}, &canvas);
    }
    decoder_release(&job->workers[worker].decoder);
}

bool take_previews(const Data *data, int channels, int most, uint64_t seed, Previews *previews) {
    const Split *split = data->train;
    size_t bytes = (size_t)PREVIEW_SIDE * PREVIEW_SIDE * channels;
    int classes = data->classes + data->index.detector, kept = 0, count;
    *previews = (Previews){0, channels, allocate((size_t)most, sizeof(int)), allocate(most * bytes + IMAGE_SLACK, 1)};
    Job job = {split, previews, allocate((size_t)most, sizeof(Pick)), allocate((size_t)classes, sizeof(int)),
               workers_open()};
    bool ok = previews->labels && previews->pixels && job.picks && job.room && job.workers;
    for (int i = 0; ok && i < classes; i++)
        job.room[i] = most / classes;
    Random random = random_stream(seed, RANDOM_CHANGES, 0);
    uint64_t order = random_bits(&random);
    for (int i = 0; ok && i < split->size; i++) {
        int image = shuffled(order, i, split->size);
        if (data->index.detector)
            pick_objects(&job, image, MAX(2, 2 * most / split->size), data->classes, &random);
        else
            pick(&job, image, split_truths(split, image, &count)->label, (Box){0.5f, 0.5f, 1, 1});
    }
    team_run("previews", previews->count, paint_picks, &job);
    for (int i = 0; ok && i < previews->count; i++)
        if (previews->labels[i] >= 0) {
            memmove(previews->pixels + kept * bytes, previews->pixels + i * bytes, bytes);
            previews->labels[kept++] = previews->labels[i];
        }
    previews->count = kept;
    workers_close(job.workers);
    free(job.picks);
    free(job.room);
    return ok;
}
