// A naive float64 interpreter of a network's layers: no plan, no fusion, and none of the product's arithmetic except
// its random choices. Tensors are dense NHWC, and parameters lie as in a state array.
#ifndef SUPPORT_REFERENCE_H
#define SUPPORT_REFERENCE_H

#include "model/network.h"

typedef struct {
    bool training;
    int images, frozen_layers;
    Shape input;
    const double *pixels;
    const Truth *truths; // max_truths for each image
    const int *truth_counts;
    int max_truths;
    uint64_t seed, first_sample;
} ReferencePass;

// A place where the gradient jumps, met so closely that fp32 may rightly land on its other side: a value at an
// activation's corner, or a pool's two largest values. Kinks are numbered in the order that they are met.
typedef struct {
    int number;
    double distance;
} Kink;

enum { MAX_KINKS = 4096 };

typedef struct {
    Shape shape;
    double *raw;    // before bias or batch norm; afterwards, normalised
    double *linear; // before the activation
    double *out, *delta;
    double *spread; // batch norm: each channel's divisor
} ReferenceValues;

typedef struct {
    const Network *network;
    double *parameters;

    // Summed over the training passes since reference_begin_update().
    double loss;
    double *deltas;
    double *delta_energy; // for each layer, the squares of the deltas before its activation
    Kink kinks[MAX_KINKS];
    int kink_count;
    bool crossed[MAX_KINKS]; // The backward pass takes the other side of these.

    ReferencePass pass;
    ReferenceValues *values; // of the last pass, from NETWORK_INPUT on
    double *memory;          // that they point into
} Reference;

Reference *reference_new(const Network *network);
void reference_free(Reference *reference);
void reference_begin_update(Reference *reference);
bool reference_pass(Reference *reference, const ReferencePass *pass);

double reference_activation(Activation kind, double x);

// Changes one layer's stretch of each state array but the deltas. It uses neither `unbias`, but `step`, from 1.
void reference_update(const Layer *layer, const Update *update, int step, double *const state[STATE_COUNT]);

#endif
