// What the program asks of trainer-mpi.so and trainer-nccl.so. Each has one symbol, its table. A function that fails
// records an error through the Host.
#pragma once

#include "backends/backend.h"

enum { TABLES_VERSION = 2 }; // Raise it with any change to this file, so that a stale plug-in is refused.

// Nothing waits but join() and finish(), since MPI would spin. A buffer is in use until poll() says done, and for good
// if poll() fails.
typedef struct {
    int version;
    // `node` is the lowest rank on this one's host.
    bool (*join)(const Host *host, int *rank, int *count, int *node);
    bool (*sum_floats)(const float *from, float *to, int count);
    bool (*sum_doubles)(const double *from, double *to, int count);
    bool (*broadcast)(void *bytes, int count, int root);
    // Moves all that was started along. It fails, with the reason, once another rank has given up.
    bool (*poll)(bool *done);
    // Abandons all that was started. From then on poll() says done when every rank has given up.
    bool (*give_up)(const char *reason);
    void (*finish)(void);
    void (*abort)(int status); // ends every rank
} MpiTable;

typedef struct {
    char bytes[128];
} NcclTicket;

// It works on the calling thread's current GPU.
typedef struct {
    int version;
    bool (*invite)(const Host *host, NcclTicket *ticket); // One rank makes the ticket, and the rest pass NULL.
    bool (*join)(const NcclTicket *ticket, int rank, int count);
    bool (*sum)(float *values, size_t count, void *stream); // queues it
    bool (*healthy)(void);                                  // False once the network has failed.
    void (*leave)(void);                                    // ends queued sums without waiting for other ranks
} NcclTable;
