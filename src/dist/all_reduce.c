#include "dist/all_reduce.h"

#include "base/memory.h"
#include "base/plugin.h"
#include "base/team.h"

#include <stdlib.h>
#include <string.h>

// The least floats in a bucket. Large networks have larger ones, so that there are never too many.
enum { CPU_BUCKET = 1 << 16, GPU_BUCKET = 1 << 20, MOST_BUCKETS = 64, LARGEST_MESSAGE = 1 << 26 };

Share share_of_batch(int batch, int subdivisions) {
    int passes = divide_up(subdivisions, ranks()->count);
    while (batch % passes != 0)
        passes++;
    int stride = batch / passes, first = rank_boundary(stride, false);
    return (Share){passes, stride, first, rank_boundary(stride, true) - first};
}

// Our two copies, and MPI's own.
size_t exchange_host_bytes(const Network *network) {
    return ranks()->count > 1 ? 3 * network->parameter_count * sizeof(float) : 0;
}

static bool has_own_card(const Engine *engine) {
    size_t count = 1;
    char(*cards)[sizeof engine->info.uuid] = allocate(count, sizeof *cards);
    bool ok = cards && memcpy(cards, engine->info.uuid, sizeof *cards) && ranks_gather(&cards, &count, sizeof *cards);
    for (int other = 0; ok && other < ranks()->index; other++)
        if (memcmp(cards[other], engine->info.uuid, sizeof *cards) == 0)
            ok =
                fail("%s is rank %d's GPU too; start one rank for each GPU, or pass --device cpu", engine->name, other);
    free(cards);
    return ok;
}

static bool open_nccl(Exchange *exchange) {
    const NcclTable *nccl = plugin_load("nccl", "trainer_nccl");
    bool usable = nccl && (nccl->version == TABLES_VERSION || fail("trainer-nccl.so is stale; run `make` again"));
    bool lacking = !usable;
    NcclTicket ticket;
    if (!ranks_any(&lacking))
        return false;
    if (!usable || lacking) {
        warn("without NCCL the deltas are summed through the host, which is slower: %s",
             usable ? "another rank cannot load it" : error_message());
        return true;
    }
    exchange->nccl = nccl;
    if (ranks()->node_count > 1) // Between nodes NCCL keeps a thread busy, which comes out of the budget.
        team_resize(MAX(1, team_size() - 1));
    // Joining cannot be interrupted, so the ranks first see that all will come.
    return nccl->invite(ranks()->host, is_first_rank() ? &ticket : NULL) &&
           ranks_broadcast(&ticket, sizeof ticket, 0) && ranks_meet() &&
           nccl->join(&ticket, ranks()->index, ranks()->count);
}

bool exchange_open(Exchange *exchange, Engine *engine, Timesheet *timesheet) {
    static float *staging; // It outlives the run, since MPI keeps using the buffers of a sum that was abandoned.
    static size_t capacity;
    size_t count = engine->network->parameter_count;
    *exchange = (Exchange){.engine = engine, .timesheet = timesheet};
    if (!ranks_match(2 * engine->info.asynchronous + engine->info.rules.element, "kind of device and precision") ||
        (engine->info.asynchronous && !(has_own_card(engine) && open_nccl(exchange))) ||
        !RESERVE(staging, capacity, exchange->nccl ? 1 : 2 * count + 1))
        return false;
    exchange->own = staging;
    exchange->summed = exchange->nccl ? NULL : staging + count;
    return true;
}

void exchange_close(Exchange *exchange) {
    if (exchange->nccl)
        exchange->nccl->leave();
    *exchange = (Exchange){0};
}

bool broadcast_state(Engine *engine) {
    float piece[1 << 16];
    for (State state = 0; state < STATE_COUNT; state++) {
        size_t total = engine->held[state] && state != STATE_DELTAS ? engine->network->parameter_count : 0;
        for (size_t offset = 0; offset < total; offset += COUNT_OF(piece)) {
            size_t count = MIN(total - offset, (size_t)COUNT_OF(piece));
            if (!engine->backend->read_state(engine->device, state, offset, count, piece) ||
                !ranks_broadcast(piece, count * sizeof *piece, 0) ||
                !engine->backend->write_state(engine->device, state, offset, count, piece))
                return false;
        }
    }
    return true;
}

static size_t bucket_floats(const Engine *engine) {
    return MAX(engine->info.asynchronous ? GPU_BUCKET : CPU_BUCKET, engine->network->parameter_count / MOST_BUCKETS);
}

// Frozen layers come first, and have nothing to sum.
static size_t first_learned(const Exchange *exchange) {
    return exchange->plan->segment_count ? exchange->plan->segments[0].offset : exchange->unsent_end;
}

// A GPU would lose more than it gains where there is one bucket, which leaves it free to replay a recorded pass, and
// without NCCL, when each bucket would stall it.
bool exchange_begin(Exchange *exchange, const Plan *plan) {
    const Engine *engine = exchange->engine;
    exchange->plan = plan;
    exchange->next_node = plan->node_count - 1;
    exchange->unsent_end = engine->network->parameter_count;
    return !engine->info.asynchronous ||
           (exchange->nccl && exchange->unsent_end - first_learned(exchange) > bucket_floats(engine));
}

static bool send_from(Exchange *exchange, size_t start) {
    const Engine *engine = exchange->engine;
    size_t end = exchange->unsent_end;
    exchange->unsent_end = start;
    if (start == end)
        return true;
    float *deltas;
    void *stream;
    if (exchange->nccl)
        return engine->backend->fork_stream(engine->device, &deltas, &stream) &&
               exchange->nccl->sum(deltas + start, end - start, stream);
    if (!engine->backend->read_state(engine->device, STATE_DELTAS, start, end - start, exchange->own + start))
        return false;
    for (; start < end; start += LARGEST_MESSAGE)
        if (!ranks()->mpi->sum_floats(exchange->own + start, exchange->summed + start,
                                      (int)MIN(end - start, LARGEST_MESSAGE)))
            return false;
    return true;
}

// Buckets end at the same layers on every rank, however far its pass came.
static bool send_through(Exchange *exchange, int last_node) {
    for (; exchange->next_node >= last_node; exchange->next_node--) {
        const Node *node = &exchange->plan->nodes[exchange->next_node];
        if (!node->learns)
            continue;
        size_t start = exchange->engine->network->layers[node->layer].parameters_start;
        if (exchange->unsent_end - start >= bucket_floats(exchange->engine) && !send_from(exchange, start))
            return false;
    }
    return true;
}

// MPI has no thread of its own, and works only when it is called.
bool exchange_after_backward(void *context, const Node *node) {
    Exchange *exchange = context;
    Activity before = timesheet_switch(exchange->timesheet, ACTIVITY_EXCHANGE);
    bool ok = send_through(exchange, (int)(node - exchange->plan->nodes)) && ranks()->mpi->poll(&(bool){false});
    timesheet_switch(exchange->timesheet, before);
    return ok;
}

bool exchange_finish(Exchange *exchange, bool *dropped) {
    const Engine *engine = exchange->engine;
    if (engine->info.asynchronous && !exchange->nccl && !engine->backend->wait(engine->device))
        return false; // That wait is the GPU's time, not the exchange's.
    Activity before = timesheet_switch(exchange->timesheet, ACTIVITY_EXCHANGE);
    size_t start = first_learned(exchange), count = engine->network->parameter_count - start;
    bool ok = send_through(exchange, 0) && send_from(exchange, start) && ranks_any(dropped) &&
              (exchange->nccl ? engine->backend->join_stream(engine->device)
                              : engine->backend->write_state(engine->device, STATE_DELTAS, start, count,
                                                             exchange->summed + start)) &&
              (!*dropped || engine->backend->wait(engine->device)); // No update will wait for these sums.
    timesheet_switch(exchange->timesheet, before);
    return ok;
}
