// The layers without parameters.
#ifndef CPU_KERNELS_LAYERS_H
#define CPU_KERNELS_LAYERS_H

#include "backends/cpu/kernels/vector.h"

#define maxpool_forward ISA_NAME(maxpool_forward)
#define maxpool_backward ISA_NAME(maxpool_backward)
#define avgpool_forward ISA_NAME(avgpool_forward)
#define avgpool_backward ISA_NAME(avgpool_backward)
#define input_forward ISA_NAME(input_forward)
#define move_forward ISA_NAME(move_forward)
#define move_backward ISA_NAME(move_backward)
#define shortcut_forward ISA_NAME(shortcut_forward)
#define shortcut_backward ISA_NAME(shortcut_backward)
#define multiply_forward ISA_NAME(multiply_forward)
#define multiply_backward ISA_NAME(multiply_backward)
#define for_each_row ISA_NAME(for_each_row)

NodeKernel maxpool_forward, maxpool_backward, avgpool_forward, avgpool_backward;
NodeKernel input_forward;
NodeKernel move_forward, move_backward; // copy, dropout, upsample, reorg and crop
NodeKernel shortcut_forward, shortcut_backward, multiply_forward, multiply_backward;

typedef void RowKernel(const Call *call, int image, int y);

// Runs a kernel on every row of a map. With `whole_images`, one task takes all the rows of an image, in order.
void for_each_row(const Call *call, const char *name, const Map *map, bool whole_images, RowKernel *kernel);

#endif
