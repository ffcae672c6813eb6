// A double of NCCL for the emulated GPU. Ranks meet through files in the working folder. It ends the process on what
// would hang or corrupt a real communicator.
#include "cuda/doubles.h"

#include "base/clock.h"

#include <fstream>
#include <iterator>
#include <memory>
#include <nccl.h>
#include <string.h>
#include <string>
#include <unistd.h>
#include <vector>

struct ncclComm {
    std::string name;
    int rank, count;
    long sums;
    std::shared_ptr<bool> aborted; // Queued work outlives the communicator.
};

namespace {

enum { NAP_MICROSECONDS = 2000, MOST_NAPS = 50000 };

double lost_at;

// Publishes this rank's bytes, and returns every rank's.
std::vector<std::string> meet(const ncclComm &comm, const std::string &own) {
    std::string stem = comm.name + "." + std::to_string(comm.sums) + ".", path = stem + std::to_string(comm.rank);
    std::ofstream(path + ".new", std::ios::binary) << own;
    REQUIRE(rename((path + ".new").c_str(), path.c_str()) == 0, "cannot write %s", path.c_str());
    std::vector<std::string> all;
    for (int rank = 0; rank < comm.count; rank++) {
        path = stem + std::to_string(rank);
        for (int naps = 0; access(path.c_str(), R_OK) != 0; naps++) {
            REQUIRE(naps < MOST_NAPS, "rank %d waits for ever for rank %d", comm.rank, rank);
            usleep(NAP_MICROSECONDS);
        }
        std::ifstream file(path, std::ios::binary);
        all.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    }
    return all;
}

void add_up(const ncclComm &comm, const float *from, float *to, size_t count) {
    std::vector<std::string> all = meet(comm, std::string((const char *)from, count * sizeof(float)));
    memset(to, 0, count * sizeof(float));
    for (const std::string &part : all) {
        REQUIRE(part.size() == count * sizeof(float), "the ranks' sums number %ld differ in length", comm.sums);
        for (size_t i = 0; i < count; i++)
            to[i] += ((const float *)part.data())[i];
    }
}

} // namespace

const char *ncclGetErrorString(ncclResult_t) {
    return "emulated failure";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    *id = ncclUniqueId{};
    snprintf(id->internal, sizeof id->internal, "nccl-%d", (int)getpid());
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int count, ncclUniqueId id, int rank) {
    REQUIRE(count > 1 && rank >= 0 && rank < count, "rank %d of %d", rank, count);
    REQUIRE(strncmp(id.internal, "nccl-", 5) == 0, "the id is not from ncclGetUniqueId");
    *comm = new ncclComm{id.internal, rank, count, 0, std::make_shared<bool>(false)};
    for (const std::string &other : meet(**comm, std::to_string(count)))
        REQUIRE(other == std::to_string(count), "the ranks differ on their count");
    return rank == setting("EMULATED_NCCL_REFUSES_RANK", -1) ? ncclSystemError : ncclSuccess;
}

// EMULATED_NCCL_FAULT_AFTER=5 fails the network after that many sums. EMULATED_NCCL_LOSES_SUM=5 lets that sum hang, and
// only rank 1 learns of it, half a second later.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    *error = comm->sums == setting("EMULATED_NCCL_FAULT_AFTER", -1) ? ncclSystemError : ncclSuccess;
    if (comm->rank == 1 && lost_at > 0 && clock_seconds() > lost_at + 0.5)
        *error = ncclRemoteError;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
    REQUIRE(type == ncclFloat32 && operation == ncclSum && count > 0, "no double for this reduction");
    REQUIRE(!is_capturing(), "a sum inside a graph would also run in the passes that only accumulate");
    require_device_memory(from, count * sizeof(float), "what NCCL reads");
    require_device_memory(to, count * sizeof(float), "what NCCL writes");
    count_call("sums");
    if (++comm->sums == setting("EMULATED_NCCL_LOSES_SUM", -1)) {
        lost_at = clock_seconds();
        is_stuck = [aborted = comm->aborted] { return !*aborted; };
    }
    cudaError_t status = queue_work(stream, [=, now = *comm] {
        if (!*now.aborted)
            add_up(now, (const float *)from, (float *)to, count);
    });
    return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    *comm->aborted = true;
    delete comm;
    return ncclSuccess;
}
