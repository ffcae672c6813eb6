// The table of small networks that every back end is checked on. Each family draws its variants' shapes from a seed.
#ifndef SUPPORT_OP_CASES_H
#define SUPPORT_OP_CASES_H

#include "model/network.h"

typedef struct {
    char name[64]; // "depthwise 3"
    char cfg[8192];
    uint64_t seed;
    int batch, passes; // the images of a pass, and the passes of an update
    Optimiser optimiser;
    bool average;
    int growth;     // The second update's input is this much higher and wider, as with random=1.
    bool essential; // in a subset of small cases that still has every op, for a slow device
    bool fp32_only; // Its values differ by less than fp16 can store.
} OpCase;

int op_family_count(void);
const char *op_family_name(int family);
int op_family_size(int family);
// A variant past the family's size is a further random case.
void op_case_make(int family, int variant, OpCase *op_case);

Network *network_from_text(const char *cfg);

#endif
