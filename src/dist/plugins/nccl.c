// The NCCL plug-in. It is apart from the CUDA one, so that a single process does not load NCCL.
#include "dist/plugins/tables.h"

#include <nccl.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(NcclTicket), "a ticket holds NCCL's id");

static const Host *host;
static ncclComm_t communicator;

static bool succeeded(ncclResult_t result) {
    if (result != ncclSuccess)
        host->set_error("NCCL error %d: %s; NCCL_DEBUG=WARN shows more", (int)result, ncclGetErrorString(result));
    return result == ncclSuccess;
}

static bool invite(const Host *program, NcclTicket *ticket) {
    host = program;
    return !ticket || succeeded(ncclGetUniqueId((ncclUniqueId *)ticket));
}

static bool join(const NcclTicket *ticket, int rank, int count) {
    ncclUniqueId id;
    memcpy(&id, ticket, sizeof id);
    ncclComm_t joined = NULL;
    bool ok = succeeded(ncclCommInitRank(&joined, count, id, rank));
    communicator = ok ? joined : NULL;
    return ok;
}

static bool healthy(void) {
    ncclResult_t earlier = ncclSuccess;
    return succeeded(ncclCommGetAsyncError(communicator, &earlier)) && succeeded(earlier);
}

static bool sum(float *values, size_t count, void *stream) {
    return healthy() && succeeded(ncclAllReduce(values, values, count, ncclFloat32, ncclSum, communicator, stream));
}

static void leave(void) {
    if (communicator)
        ncclCommAbort(communicator);
    communicator = NULL;
}

__attribute__((visibility("default")))
const NcclTable trainer_nccl = {TABLES_VERSION, invite, join, sum, healthy, leave};
