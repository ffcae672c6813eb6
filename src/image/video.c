#include "image/video.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_ENDING_SECONDS = 3600, LONGEST_PAUSE_SECONDS = 10, LINE_BYTES = 128 };

#define FFMPEG "ffmpeg", "-nostdin", "-loglevel", "error", "-filter_threads", "1", "-threads", "1"
// A file may be a list of addresses in disguise, and "V" leaves out a cover picture.
#define FIRST_VIDEO_OF(url) "-protocol_whitelist", "file", "-reinit_filter", "0", "-i", url, "-map", "0:V:0"

// Each frame's time is printed on descriptor 3, in microseconds. The frames are then given a second each, so that
// ffmpeg neither drops nor repeats any: the flags that ask for that differ between its versions.
static const char TIMING[] =
    "settb=1/1000000,metadata=add:t:1,metadata=print:direct=1:file='pipe\\:3',settb=1,setpts=N";

bool is_video(const char *path) {
    const char *extension = path_extension(path);
    return is_listed(".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .mts .m2ts .ts .wmv .flv .ogv .3gp", extension,
                     strlen(extension)) &&
           !is_folder(path);
}

// A socket, since writing to a pipe whose reader has failed would end the whole process.
static bool connect_to(FILE **ours, int *theirs) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail("cannot connect to ffmpeg: %s", strerror(errno));
    *theirs = ends[1];
    *ours = fdopen(ends[0], "r");
    if (!*ours)
        close(ends[0]);
    return *ours || fail("out of memory");
}

// A reader gives its frames on descriptor 1, and a writer takes them on 0.
static bool start(Video *video, const char *const *arguments, FILE *output) {
    video->errors = tmpfile();
    if (!video->errors)
        return fail("cannot make a temporary file: %s", strerror(errno));
    int frames = -1, times = -1, errors = fileno(video->errors);
    bool ok =
        connect_to(&video->frames, &frames) && (output || connect_to(&video->times, &times)) &&
        start_program(arguments, (const int[]){output ? frames : -1, output ? fileno(output) : frames, errors, times},
                      &video->child);
    close(frames);
    close(times);
    return ok;
}

// ffmpeg goes on past damage, and then ends with status 0.
static bool await_end(Video *video) {
    char said[400];
    int status;
    pid_t child = video->child;
    video->child = 0;
    if (!finish_program("ffmpeg", child, MOST_ENDING_SECONDS, &status) || !read_back(video->errors, said, sizeof said))
        return false;
    if (status == 127 && !said[0]) // An old C library reports a missing program so.
        return fail("%s: a video needs the program ffmpeg; install it", video->path);
    if (strstr(said, "matches no streams"))
        return fail("%s: this file has no video in it, perhaps only sound; name another", video->path);
    if (status != 0 || video->count == 0)
        return fail("%s: ffmpeg cannot %s this video; check the %s. It says: %s", video->path,
                    video->times ? "read" : "write", video->times ? "file" : "free space", trim(said));
    video->damaged = said[0];
    if (video->damaged)
        warn("%s: frames may be damaged or missing. ffmpeg says: %s", video->path, trim(said));
    return true;
}

bool video_open(Video *video, const char *path) {
    *video = (Video){.path = path};
    Path url;
    FILE *file = open_ordinary_file(path);
    if (!file)
        return fail("%s: cannot open this video; check the path", path);
    fclose(file);
    const char *const arguments[] = {FFMPEG,     FIRST_VIDEO_OF(url.text),
                                     "-vf",      TIMING,
                                     "-r",       "1",
                                     "-threads", "1",
                                     "-pix_fmt", "rgb24",
                                     "-c:v",     "ppm",
                                     "-f",       "image2pipe",
                                     "pipe:1",   NULL};
    return path_format(&url, "file:%s", path) &&
           (start(video, arguments, NULL) ||
            fail("%s: %s. A video needs the program ffmpeg; install it, as with `apt install ffmpeg` or `conda install "
                 "-c conda-forge ffmpeg`",
                 path, error_message()));
}

// From a line such as "frame:3 pts:120000 pts_time:0.12".
static double next_time(Video *video) {
    char line[LINE_BYTES];
    for (const char *at; fgets(line, sizeof line, video->times);)
        if ((at = strstr(line, " pts:")))
            return (double)strtoll(at + strlen(" pts:"), NULL, 10) / 1e6;
    return NAN;
}

bool video_read(Video *video, Frame *frame) {
    char header[LINE_BYTES] = "", *end;
    frame->size = 0;
    for (size_t line = 0, used = 0; line < 3; line++, used = strlen(header)) // "P6", the size, and "255"
        if (!fgets(header + used, (int)(sizeof header - used), video->frames))
            return !video->child || await_end(video);
    int64_t width = strtoll(header + 2, &end, 10), height = strtoll(end, NULL, 10);
    if (!image_size_ok(width, height))
        return fail("%s: %s", video->path, error_message());
    size_t start = strlen(header), count = (size_t)(3 * width * height);
    if (!RESERVE(frame->file.bytes, frame->file.capacity, start + count))
        return false;
    memcpy(frame->file.bytes, header, start);
    if (fread(frame->file.bytes + start, 1, count, video->frames) != count)
        return await_end(video) && fail("%s: ffmpeg ended in the middle of a frame", video->path);
    *frame = (Frame){frame->file,
                     start + count,
                     {(int)width, (int)height, 3, frame->file.bytes + start},
                     video->count++,
                     next_time(video)};
    return true;
}

typedef struct {
    long top, bottom;
} Ratio;

static Ratio ratio_after(const char *text, const char *mark) {
    char *at = strstr(text, mark);
    Ratio ratio = {at ? strtol(at + strlen(mark), &at, 10) : 0, 0};
    ratio.bottom = at && *at ? strtol(at + 1, NULL, 10) : 0;
    return ratio;
}

// The header of a YUV4MPEG2 stream has both, as in "F30000:1001 Ip A1:1". An unknown shape is 0:0.
static bool read_form(const char *path, Ratio *rate, Ratio *pixel_shape) {
    Path url;
    ProgramResult result;
    const char *const arguments[] = {
        FFMPEG, FIRST_VIDEO_OF(url.text), "-frames:v", "1", "-vf", "crop=2:2", "-pix_fmt", "yuv420p",
        "-f",   "yuv4mpegpipe",           "pipe:1",    NULL};
    if (!path_format(&url, "file:%s", path) || !run_program(arguments, MOST_ENDING_SECONDS, &result))
        return false;
    *rate = ratio_after(result.output, " F"), *pixel_shape = ratio_after(result.output, " A");
    return (rate->top > 0 && rate->bottom > 0) ||
           fail("%s: ffmpeg cannot find its frame rate: %s", path, trim(result.errors));
}

// An MP4 is not written in order, so ffmpeg opens its output again by name. Players need even sides.
bool video_create(Video *video, const char *path, FILE *stream, const char *like, const Image *first) {
    *video = (Video){.path = path};
    Ratio rate, shape;
    char pace[LINE_BYTES], size[LINE_BYTES], filters[LINE_BYTES];
    if (!read_form(like, &rate, &shape))
        return false;
    video->rate = (double)rate.top / (double)rate.bottom;
    snprintf(pace, sizeof pace, "%ld/%ld", rate.top, rate.bottom);
    snprintf(size, sizeof size, "%dx%d", first->width, first->height);
    snprintf(filters, sizeof filters, "pad=ceil(iw/2)*2:ceil(ih/2)*2,setsar=%ld/%ld", shape.top, MAX(shape.bottom, 1));
    const char *const arguments[] = {FFMPEG,
                                     "-f",
                                     "rawvideo",
                                     "-pixel_format",
                                     "rgb24",
                                     "-video_size",
                                     size,
                                     "-framerate",
                                     pace,
                                     "-i",
                                     "pipe:0",
                                     "-vf",
                                     filters,
                                     "-threads",
                                     "1",
                                     "-pix_fmt",
                                     "yuv420p",
                                     "-q:v",
                                     "3",
                                     "-preset",
                                     "veryfast",
                                     "-f",
                                     "mp4",
                                     "-y",
                                     "file:/proc/self/fd/1",
                                     NULL};
    return start(video, arguments, stream);
}

// Where the source paused, as a phone's camera does, the frame is repeated.
bool video_write(Video *video, const Frame *frame) {
    double due = fmin(round(frame->seconds * video->rate), (double)video->count + LONGEST_PAUSE_SECONDS * video->rate);
    do {
        for (size_t done = frame->size - image_bytes(&frame->image); done < frame->size;) {
            ssize_t count = send(fileno(video->frames), frame->file.bytes + done, frame->size - done, MSG_NOSIGNAL);
            if (count < 0 && errno != EINTR)
                return await_end(video) && fail("%s: ffmpeg ended before the last frame", video->path);
            done += (size_t)MAX(count, 0);
        }
    } while ((double)++video->count <= due);
    return true;
}

bool video_finish(Video *video) {
    return (shutdown(fileno(video->frames), SHUT_WR) == 0 || cannot_write(video->path)) && await_end(video);
}

double video_cpu_seconds(const Video *video) {
    clockid_t clock;
    return video->child && clock_getcpuclockid(video->child, &clock) == 0 ? read_clock(clock) : 0;
}

void video_close(Video *video) {
    if (video->child > 0 && kill(video->child, SIGKILL) == 0)
        waitpid(video->child, NULL, 0);
    FILE *const streams[] = {video->frames, video->times, video->errors};
    for (int i = 0; i < COUNT_OF(streams); i++)
        if (streams[i])
            fclose(streams[i]);
    *video = (Video){0};
}
