// The MPI plug-in. A rank that fails cannot keep its place in the order of collectives, so it says so on a second
// communicator: to rank 0, which tells the rest.
#include "base/error.h"
#include "dist/plugins/tables.h"

#include <mpi.h>
#include <stdio.h>

enum { MOST_REQUESTS = 1024 };

static const Host *host;
static int rank, rank_count, request_count;
static MPI_Comm alarms;
static MPI_Request requests[MOST_REQUESTS];
static char reason_heard[ERROR_CAPACITY], reason_given[ERROR_CAPACITY];
static bool heard, given_up;

static bool succeeded(int code) {
    char text[MPI_MAX_ERROR_STRING] = "";
    if (code != MPI_SUCCESS) {
        MPI_Error_string(code, text, &(int){0});
        host->set_error("MPI error %d: %s", code, text);
    }
    return code == MPI_SUCCESS;
}

static bool join(const Host *program, int *index, int *count, int *node) {
    MPI_Comm neighbours;
    host = program;
    bool ok = succeeded(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0})) &&
              succeeded(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)) &&
              succeeded(MPI_Comm_rank(MPI_COMM_WORLD, &rank)) &&
              succeeded(MPI_Comm_size(MPI_COMM_WORLD, &rank_count)) &&
              succeeded(MPI_Comm_dup(MPI_COMM_WORLD, &alarms)) &&
              succeeded(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &neighbours));
    *index = *node = rank;
    *count = rank_count;
    return ok && succeeded(MPI_Bcast(node, 1, MPI_INT, 0, neighbours)) && succeeded(MPI_Comm_free(&neighbours));
}

static bool has_room(void) {
    if (request_count == MOST_REQUESTS)
        host->set_error("more than %d MPI operations are running", MOST_REQUESTS);
    return request_count < MOST_REQUESTS;
}

// Not in place, for which Open MPI sends the whole array up and down a tree.
static bool sum(const void *from, void *to, int count, MPI_Datatype type) {
    return has_room() &&
           succeeded(MPI_Iallreduce(from, to, count, type, MPI_SUM, MPI_COMM_WORLD, &requests[request_count++]));
}

static bool sum_floats(const float *from, float *to, int count) {
    return sum(from, to, count, MPI_FLOAT);
}

static bool sum_doubles(const double *from, double *to, int count) {
    return sum(from, to, count, MPI_DOUBLE);
}

static bool broadcast(void *bytes, int count, int root) {
    return has_room() &&
           succeeded(MPI_Ibcast(bytes, count, MPI_BYTE, root, MPI_COMM_WORLD, &requests[request_count++]));
}

static bool all_is_well(void) {
    MPI_Status status;
    int waiting = 0;
    if (!heard && !succeeded(MPI_Iprobe(MPI_ANY_SOURCE, 0, alarms, &waiting, &status)))
        return false;
    if (waiting && !succeeded(MPI_Recv(reason_heard, ERROR_CAPACITY, MPI_CHAR, status.MPI_SOURCE, 0, alarms, &status)))
        return false;
    heard |= waiting;
    if (heard)
        host->set_error("%s", reason_heard);
    return !heard;
}

static bool poll_requests(bool *done) {
    int complete = 0;
    if (!(given_up || all_is_well()) ||
        !succeeded(MPI_Testall(request_count, requests, &complete, MPI_STATUSES_IGNORE)))
        return false;
    request_count = complete ? 0 : request_count;
    *done = complete;
    return true;
}

static bool give_up(const char *reason) {
    int length = 1 + snprintf(reason_given, sizeof reason_given, "rank %d: %.*s", rank, ERROR_CAPACITY - 32, reason);
    int first = rank == 0, end = rank == 0 ? rank_count : !heard;
    // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Request_free()
    for (int other = first; other < end; other++) {
        MPI_Request sending; // It is never received by a rank that has given up already.
        if (!succeeded(MPI_Isend(reason_given, length, MPI_CHAR, other, 0, alarms, &sending)) ||
            !succeeded(MPI_Request_free(&sending)))
            return false;
    }
    // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
    given_up = true;
    request_count = 1;
    return succeeded(MPI_Ibarrier(alarms, &requests[0]));
}

static void finish(void) {
    MPI_Finalize();
}

static void abort_all(int status) {
    MPI_Abort(MPI_COMM_WORLD, status);
}

__attribute__((visibility("default"))) const MpiTable trainer_mpi = {
    TABLES_VERSION, join, sum_floats, sum_doubles, broadcast, poll_requests, give_up, finish, abort_all};
