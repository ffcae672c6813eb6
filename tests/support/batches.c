#include "support/batches.h"

#include "base/memory.h"

#include <stdlib.h>

LoaderOptions plain_options(int width, int height) {
    return (LoaderOptions){
        {width, height, 3, FIT_COVER, .antialias = false}, NO_AUGMENTATION, .max_truths = FEED_TRUTHS};
}

Feed *feed_open(const char *source, bool detector, const LoaderOptions *options) {
    Path text;
    assert_ok(path_format(&text, "train=%s", source));
    write_text("feed.data", text.text);
    Feed *feed = allocate(1, sizeof *feed);
    assert_ok(feed);
    feed->options = *options;
    feed->sample_bytes = (size_t)options->input.width * options->input.height * options->input.channels;
    feed->pixels = allocate(FEED_SAMPLES, feed->sample_bytes);
    feed->data = data_open("feed.data", &(DataRequest){detector ? TASK_DETECTOR : TASK_CLASSIFIER, .train = true}, 0);
    feed->loader = feed->pixels && feed->data ? loader_open(feed->data->train, options) : NULL;
    assert_ok(feed->loader);
    return feed;
}

void feed_close(Feed *feed) {
    loader_close(feed->loader);
    data_close(feed->data);
    free(feed->pixels);
    free(feed);
}

bool feed_load(Feed *feed, int first, int count) {
    Image image = feed_image(feed, first);
    return load_training(feed->loader, &(TrainingBatch){(uint64_t)first, count, image.width, image.height, image.pixels,
                                                        feed->truths + (ptrdiff_t)first * feed->options.max_truths,
                                                        feed->truth_counts + first, (uint64_t)first + count});
}

Image feed_image(const Feed *feed, int sample) {
    const InputShape *input = &feed->options.input;
    return (Image){input->width, input->height, input->channels, feed->pixels + (size_t)sample * feed->sample_bytes};
}

const Truth *feed_truths(const Feed *feed, int sample) {
    return feed->truths + (ptrdiff_t)sample * feed->options.max_truths;
}
