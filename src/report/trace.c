#include "report/trace.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/write.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_EVENTS = 200000 }; // about 20 MB of JSON

// A viewer sorts the lanes by these numbers. Worker W has lane LANE_WORKERS + W.
enum { LANE_STEPS = 1, LANE_ACTIVITY, LANE_UPLOAD, LANE_GPU, LANE_WORKERS = 10 };

typedef struct {
    const char *name;
    double start, end;
    int64_t number; // of a task's phase, or else of the step
    int lane;
} Event;

static struct {
    Event *events;
    const char *path;
    double opened, lane_ends[LANE_WORKERS];
    size_t whole_steps; // the events that they take
    _Alignas(64) atomic_size_t count;
} trace;

static void add(Event event) {
    size_t index = trace.events ? atomic_fetch_add_explicit(&trace.count, 1, memory_order_relaxed) : MOST_EVENTS;
    if (index < MOST_EVENTS)
        trace.events[index] = event;
}

// A GPU's starts are estimates on the host's clock, and a viewer drops spans that overlap in one lane.
static void add_in_turn(int lane, const char *name, int64_t step, double start, double seconds) {
    start = fmax(start, trace.lane_ends[lane]);
    trace.lane_ends[lane] = start + seconds;
    add((Event){name, start, start + seconds, step, lane});
}

void trace_task(const char *name, unsigned phase, int worker, double start, double end) {
    add((Event){name, start, end, phase, LANE_WORKERS + worker});
}

void trace_activity(const char *name, double start, double end) {
    add((Event){name, fmax(start, trace.opened), end, 0, LANE_ACTIVITY});
}

void trace_step(int64_t step, const StepReport *report) {
    if (!trace.events)
        return;
    if (report->compute_seconds > 0) {
        add_in_turn(LANE_UPLOAD, "upload", step, report->upload_start, report->upload_seconds);
        add_in_turn(LANE_GPU, "compute", step, report->compute_start, report->compute_seconds);
    }
    add_in_turn(LANE_STEPS, "step", step, trace.opened,
                clock_seconds() - fmax(trace.opened, trace.lane_ends[LANE_STEPS]));
    if (trace.count <= MOST_EVENTS) {
        trace.whole_steps = trace.count;
        return;
    }
    note("trace     %s is full, and ends before step %lld", trace.path, (long long)step);
    trace_close();
}

static void name_lane(FILE *stream, int lane) {
    static const char *const names[] = {"", "steps", "main thread's activity", "GPU upload stream",
                                        "GPU compute stream"};
    fprintf(stream, ",\n{\"name\":\"thread_name\",\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"args\":{\"name\":\"", lane);
    if (lane < COUNT_OF(names))
        fprintf(stream, "%s\"}}", names[lane]);
    else
        fprintf(stream, "worker %d\"}}", lane - LANE_WORKERS);
}

// Microseconds are printed from whole nanoseconds: that is faster than %f, and spans that touch cannot overlap.
static void write_event(FILE *stream, const Event *event) {
    long long start = llround(1e9 * (event->start - trace.opened));
    long long length = llround(1e9 * (event->end - trace.opened)) - start;
    fprintf(stream, ",\n{\"name\":\"%s\",\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"ts\":%lld.%03lld,\"dur\":%lld.%03lld",
            event->name, event->lane, start / 1000, start % 1000, length / 1000, length % 1000);
    if (event->lane >= LANE_WORKERS)
        fprintf(stream, ",\"args\":{\"phase\":%lld,\"worker\":%d}", (long long)event->number,
                event->lane - LANE_WORKERS);
    else if (event->lane != LANE_ACTIVITY)
        fprintf(stream, ",\"args\":{\"step\":%lld}", (long long)event->number);
    fputc('}', stream);
}

static bool write_trace(FILE *stream, const void *context) {
    (void)context;
    size_t count = trace.count <= MOST_EVENTS ? trace.count : trace.whole_steps ? trace.whole_steps : MOST_EVENTS;
    fputs("{\"traceEvents\":[\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":1,\"args\":{\"name\":\"trainer\"}}",
          stream);
    for (int lane = LANE_STEPS; lane < LANE_WORKERS + team_size(); lane++)
        if (lane <= LANE_ACTIVITY || lane >= LANE_WORKERS || trace.lane_ends[lane] > 0)
            name_lane(stream, lane);
    for (size_t i = 0; i < count; i++)
        write_event(stream, &trace.events[i]);
    fputs("\n]}\n", stream);
    return true;
}

bool trace_open(const char *path) {
    trace.count = trace.whole_steps = 0;
    for (int lane = 0; lane < LANE_WORKERS; lane++)
        trace.lane_ends[lane] = 0;
    if (!write_file(path, write_trace, NULL))
        return false;
    trace.path = path;
    trace.events = allocate(MOST_EVENTS, sizeof *trace.events);
    trace.opened = clock_seconds();
    return trace.events != NULL;
}

bool trace_is_open(void) {
    return trace.events != NULL;
}

void trace_close(void) {
    if (trace.events && !write_file(trace.path, write_trace, NULL))
        warn("%s; there is no trace", error_message());
    free(trace.events);
    trace.events = NULL;
}
