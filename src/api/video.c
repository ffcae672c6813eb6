#include "api/video.h"

#include "base/clock.h"
#include "base/write.h"
#include "image/video.h"
#include "report/pictures.h"

#include <stdlib.h>

typedef struct {
    double wall, own, ffmpeg;
} Clocks;

typedef struct {
    Predicting *job;
    Video reader, writer;
    Frame frames[MOST_PREDICTED_AT_ONCE];
    Clocks start; // of the batch
    TrainerStatus status;
} Playing;

static Clocks read_clocks(const Playing *playing) {
    return (Clocks){clock_seconds(), process_cpu_seconds(),
                    video_cpu_seconds(&playing->reader) + video_cpu_seconds(&playing->writer)};
}

// ffmpeg works beside the team, and waits when it is a few frames ahead. So a pause after each batch holds the sum of
// their CPU times to the budget. The process's clock also counts the application's threads, which are not ours to slow.
static void keep_to_budget(Playing *playing) {
    int threads = playing->job->trainer->budget.threads;
    Clocks now = read_clocks(playing), *start = &playing->start;
    double wall = now.wall - start->wall,
           used = fmin(now.own - start->own, threads * wall) + now.ffmpeg - start->ffmpeg;
    double pause = fmax(used / threads - wall, 0);
    nanosleep(&(struct timespec){(time_t)pause, (long)(1e9 * fmod(pause, 1))}, NULL);
    *start = (Clocks){now.wall + pause, now.own, now.ffmpeg};
}

static TrainerStatus predict_frames(Playing *playing, int count) {
    Predicting *job = playing->job;
    TrainerInput inputs[MOST_PREDICTED_AT_ONCE];
    for (int i = 0; i < count; i++)
        inputs[i] = (TrainerInput){playing->reader.path, playing->frames[i].file.bytes, playing->frames[i].size};
    TrainerStatus status = TRAINER_OK;
    for (int i = 0; status == TRAINER_OK && i < count; i++) {
        Frame *frame = &playing->frames[i];
        TrainerPrediction prediction;
        if (!predict_next(job, &inputs[i], count - i, &prediction))
            return TRAINER_ERROR;
        prediction.frame = frame->number, prediction.seconds = frame->seconds;
        prediction.saved = playing->writer.path;
        status = job->handler(&prediction, job->user);
        if (status == TRAINER_OK && playing->writer.path) {
            paint_prediction(&frame->image, &prediction);
            status = status_of(video_write(&playing->writer, frame));
        }
    }
    return status;
}

// The first frame has been read.
static TrainerStatus play(Playing *playing) {
    Trainer *trainer = playing->job->trainer;
    size_t room = trainer->budget.memory / 16 / playing->frames->size;
    if (!open_predictor(trainer, (int)MAX(MIN(room, MOST_PREDICTED_AT_ONCE), 1)))
        return TRAINER_ERROR;
    int batch = (int)MAX(MIN(room, (size_t)trainer->predictor.inference.runner.plan.batch), 1);
    TrainerStatus status = TRAINER_OK;
    for (int count = 1; status == TRAINER_OK && playing->reader.child; count = 0) {
        for (; count < batch && playing->reader.child; count += playing->frames[count].size > 0)
            if (!video_read(&playing->reader, &playing->frames[count]))
                return TRAINER_ERROR;
        status = predict_frames(playing, count);
        keep_to_budget(playing);
    }
    return status;
}

static bool play_into(FILE *stream, const void *context) {
    Playing *playing = *(Playing *const *)context;
    if (!video_create(&playing->writer, playing->job->filing.saved.text, stream, playing->reader.path,
                      &playing->frames->image))
        return false;
    TrainerStatus status = play(playing);
    playing->status = status == TRAINER_OK ? TRAINER_ERROR : status; // The file may still fail.
    return status == TRAINER_OK && video_finish(&playing->writer);
}

TrainerStatus predict_video(Predicting *job, const TrainerInput *input) {
    Playing playing = {job, .status = TRAINER_ERROR}, *address = &playing;
    playing.start = read_clocks(&playing);
    bool is_open = video_open(&playing.reader, input->path) && video_read(&playing.reader, playing.frames);
    if (is_open && !job->filing.save.text[0])
        playing.status = play(&playing);
    else if (is_open && sign_input(&job->filing, input) && choose_saved_path(&job->filing, input, ".mp4") &&
             write_file(job->filing.saved.text, play_into, &address) &&
             note_source(job->filing.saved.text, job->filing.source))
        playing.status = TRAINER_OK;
    if (playing.reader.damaged)
        snprintf(job->shortfall, sizeof job->shortfall,
                 "%s: the video is damaged, so the results may lack frames; copy or record it again", input->path);
    video_close(&playing.reader);
    video_close(&playing.writer);
    for (int i = 0; i < MOST_PREDICTED_AT_ONCE; i++)
        free(playing.frames[i].file.bytes);
    return playing.status;
}
