// Moves values between the host and the CPU device.
#include "backends/cpu/program.h"

#include <stdlib.h>

bool cpu_hold_state(Device *device, State state, size_t count) {
    device->last_program = NULL;
    free(device->states[state]);
    device->states[state] = allocate_aligned((count + SLACK_FLOATS) * sizeof(float));
    return device->states[state] != NULL;
}

bool cpu_write_state(Device *device, State state, size_t offset, size_t count, const float *values) {
    if (state == STATE_PARAMETERS)
        device->last_program = NULL;
    memcpy(device->states[state] + offset, values, count * sizeof *values);
    return true;
}

bool cpu_read_state(Device *device, State state, size_t offset, size_t count, float *values) {
    memcpy(values, device->states[state] + offset, count * sizeof *values);
    return true;
}

bool cpu_read_tensor(Device *device, const Tensor *tensor, float *values) {
    Map map = cpu_map(device->regions[ARENA].memory, tensor);
    for (int i = 0; i < pixel_count(&map); i++)
        memcpy(values + (size_t)i * map.c, pixel(&map, i), (size_t)map.c * sizeof *values);
    return true;
}

bool cpu_write_tensor(Device *device, const Tensor *tensor, const float *values) {
    Map map = cpu_map(device->regions[ARENA].memory, tensor);
    for (int i = 0; i < pixel_count(&map); i++)
        memcpy(pixel(&map, i), values + (size_t)i * map.c, (size_t)map.c * sizeof *values);
    return true;
}
