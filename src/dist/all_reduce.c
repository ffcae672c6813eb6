#include "dist/all_reduce.h"

#include "base/memory.h"
#include "base/team.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

// In floats. Queueing a bucket costs more than starting one. Large networks have larger buckets, and never too many.
enum { LEAST_BUCKET = 1 << 16, LEAST_QUEUED_BUCKET = 1 << 20, MOST_BUCKETS = 64, LARGEST_MESSAGE = 1 << 26 };

// Our two copies, and MPI's own.
size_t all_reduce_host_bytes(const Network *network) {
    return ranks()->count > 1 ? 3 * network->parameter_count * sizeof(float) : 0;
}

static bool has_own_gpu(const Engine *engine) {
    size_t count = 1;
    char(*gpus)[sizeof engine->info.uuid] = allocate(count, sizeof *gpus);
    bool ok = gpus && memcpy(gpus, engine->info.uuid, sizeof *gpus) && ranks_gather(&gpus, &count, sizeof *gpus);
    for (int other = 0; ok && other < ranks()->index; other++)
        if (memcmp(gpus[other], engine->info.uuid, sizeof *gpus) == 0)
            ok =
                fail("%s is rank %d's GPU too; start one rank for each GPU, or pass --device cpu", engine->name, other);
    free(gpus);
    return ok;
}

static const NcclTable *watched_nccl;

// Leaving ends the queued sums, which would otherwise hold the GPU, and all that waits for it, until the walltime.
static bool sums_can_end(void) {
    bool ok = watched_nccl->healthy() && ranks()->mpi->poll(&(bool){false});
    if (!ok)
        watched_nccl->leave();
    return ok;
}

// Whether a stage of joining worked on every rank. Sets `*ok` to false where the ranks could not even agree.
static bool worked_everywhere(bool worked, bool *ok) {
    bool failed = !worked;
    *ok = ranks_any(&failed);
    if (*ok && failed)
        warn("without NCCL the deltas are summed through the host, which is slower: %s",
             worked ? "another rank cannot use it" : error_message());
    return *ok && !failed;
}

// Joining cannot be interrupted, so the ranks first see that all will come.
static bool open_nccl(AllReduce *sum) {
    const NcclTable *nccl = plugin_load("nccl", "trainer_nccl", TABLES_VERSION);
    NcclTicket ticket;
    bool ok;
    if (!worked_everywhere(nccl && nccl->invite(&PLUGIN_HOST, is_first_rank() ? &ticket : NULL), &ok) || !nccl)
        return ok;
    if (!ranks_broadcast(&ticket, sizeof ticket, 0) || !ranks_meet())
        return false;
    if (!worked_everywhere(nccl->join(&ticket, ranks()->index, ranks()->count), &ok)) {
        nccl->leave();
        return ok;
    }
    sum->nccl = watched_nccl = nccl;
    sum->engine->backend->watch(sum->engine->device, sums_can_end);
    if (ranks()->node_count > 1) // Between nodes NCCL keeps a thread busy, which comes out of the budget.
        team_resize(MAX(1, team_size() - 1));
    return true;
}

bool all_reduce_open(AllReduce *sum, Engine *engine) {
    static float *staging; // It outlives the run, since MPI keeps using the buffers of a sum that was abandoned.
    static size_t capacity;
    size_t count = engine->network->parameter_count;
    *sum = (AllReduce){.engine = engine};
    if (ranks()->count == 1)
        return true;
    uint64_t kind = crc32(engine->info.rules.element, (const Bytef *)engine->name, (uInt)strcspn(engine->name, ":"));
    if (!ranks_match(kind, "kind of device and precision"))
        return false;
    if (engine->info.has_nccl && (!has_own_gpu(engine) || !open_nccl(sum)))
        return false;
    if (!RESERVE(staging, capacity, sum->nccl ? 1 : 2 * count + 1))
        return false;
    sum->own = staging;
    sum->summed = sum->nccl ? NULL : staging + count;
    return true;
}

void all_reduce_close(AllReduce *sum) {
    if (sum->nccl) {
        sum->nccl->leave();
        sum->engine->backend->watch(sum->engine->device, NULL);
    }
    *sum = (AllReduce){0};
}

bool broadcast_state(Engine *engine) {
    float piece[1 << 16];
    for (State state = 0; ranks()->count > 1 && state < STATE_COUNT; state++) {
        size_t total = engine->held[state] && state != STATE_DELTAS ? engine->network->parameter_count : 0;
        for (size_t offset = 0; offset < total; offset += COUNT_OF(piece)) {
            size_t end = MIN(offset + COUNT_OF(piece), total);
            if (!array_read(engine_array(engine, state), offset, end, piece) ||
                !ranks_broadcast(piece, (end - offset) * sizeof *piece, 0) ||
                !array_write(engine_array(engine, state), offset, end, piece))
                return false;
        }
    }
    return true;
}

static size_t bucket_floats(const Engine *engine) {
    return MAX(engine->info.asynchronous ? LEAST_QUEUED_BUCKET : LEAST_BUCKET,
               engine->network->parameter_count / MOST_BUCKETS);
}

// Frozen layers come first, and have nothing to sum.
static size_t first_learned(const AllReduce *sum) {
    return sum->plan->segment_count ? sum->plan->segments[0].offset : sum->unsent_end;
}

// A GPU would lose more than it gains where there is one bucket, which leaves it free to replay a recorded pass, and
// without NCCL, when each bucket would stall it.
bool all_reduce_begin(AllReduce *sum, const Plan *plan) {
    const Engine *engine = sum->engine;
    sum->plan = plan;
    sum->next_node = plan->node_count - 1;
    sum->unsent_end = engine->network->parameter_count;
    bool several_buckets = sum->unsent_end - first_learned(sum) > bucket_floats(engine);
    return ranks()->count > 1 && (!engine->info.asynchronous || (sum->nccl && several_buckets));
}

static bool send_from(AllReduce *sum, size_t start) {
    const Engine *engine = sum->engine;
    size_t end = sum->unsent_end;
    sum->unsent_end = start;
    if (start == end)
        return true;
    float *deltas;
    void *stream;
    if (sum->nccl)
        return engine->backend->fork_stream(engine->device, &deltas, &stream) &&
               sum->nccl->sum(deltas + start, end - start, stream);
    if (!array_read(engine_array(engine, STATE_DELTAS), start, end, sum->own + start))
        return false;
    for (; start < end; start += LARGEST_MESSAGE)
        if (!ranks()->mpi->sum_floats(sum->own + start, sum->summed + start, (int)MIN(end - start, LARGEST_MESSAGE)))
            return false;
    return true;
}

// Buckets end at the same layers on every rank, however far its pass came.
static bool send_through(AllReduce *sum, int last_node) {
    for (; sum->next_node >= last_node; sum->next_node--) {
        const Node *node = &sum->plan->nodes[sum->next_node];
        if (!node->learns)
            continue;
        size_t start = sum->engine->network->layers[node->layer].parameters_start;
        if (sum->unsent_end - start >= bucket_floats(sum->engine) && !send_from(sum, start))
            return false;
    }
    return true;
}

// MPI has no thread of its own, and works only when it is called.
bool all_reduce_after_backward(AllReduce *sum, int node) {
    return send_through(sum, node) && ranks()->mpi->poll(&(bool){false});
}

bool all_reduce_wait(const AllReduce *sum) {
    return sum->nccl || sum->engine->backend->wait(sum->engine->device);
}

bool all_reduce_finish(AllReduce *sum, bool *dropped) {
    const Engine *engine = sum->engine;
    size_t start = first_learned(sum), end = engine->network->parameter_count;
    if (!send_through(sum, 0) || !send_from(sum, start) || !ranks_any(dropped))
        return false;
    bool returned = sum->nccl ? engine->backend->join_stream(engine->device)
                              : array_write(engine_array(engine, STATE_DELTAS), start, end, sum->summed + start);
    return returned && (!*dropped || engine->backend->wait(engine->device)); // No update will wait for dropped sums.
}
