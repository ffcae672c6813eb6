// Reads and writes the frames of videos, through the program ffmpeg.
#pragma once

#include "image/decoder.h"

#include <stdio.h>
#include <sys/types.h>

bool is_video(const char *path); // by its name

// One ffmpeg, which reads a video or writes one. It starts as zeros, and must be closed even after a failure.
typedef struct {
    const char *path;
    pid_t child;
    FILE *frames, *times, *errors;
    int64_t count; // of frames so far
    double rate;   // a writer's frames for each second
    bool damaged;  // ffmpeg went on past something, and a warning has said what.
} Video;

typedef struct {
    Buffer file; // a PPM file, upright
    size_t size; // 0 after the last frame
    Image image; // in that file
    int64_t number;
    double seconds;
} Frame;

bool video_open(Video *video, const char *path);
bool video_read(Video *video, Frame *frame);

// Writes an MP4 into `stream`, with the pace and the shape of pixels of the video `like`. `path` names it in errors.
bool video_create(Video *video, const char *path, FILE *stream, const char *like, const Image *first);
bool video_write(Video *video, const Frame *frame);
bool video_finish(Video *video);

double video_cpu_seconds(const Video *video); // ffmpeg's so far; 0 once it has ended
void video_close(Video *video);
