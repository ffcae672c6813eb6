#include "formats/host_array.h"

#include <string.h>

static bool write_values(Device *device, State state, size_t offset, size_t count, const float *values) {
    (void)state;
    memcpy((float *)device + offset, values, count * sizeof *values);
    return true;
}

static bool read_values(Device *device, State state, size_t offset, size_t count, float *values) {
    (void)state;
    memcpy(values, (const float *)device + offset, count * sizeof *values);
    return true;
}

StateArray host_array(float *values) {
    static const Backend memory = {.write_state = write_values, .read_state = read_values};
    return (StateArray){&memory, (Device *)values, STATE_PARAMETERS};
}
