// Runs a plan's Parts.
#pragma once

#include "backends/cpu/program.h"

void run_parts(Device *device, const Program *program);

static inline void narrow_to_part(Call *call, Turn turn) {
    const Parts *parts = &call->plan->parts;
    Map *maps[] = {&call->in[0], &call->in[1], &call->raw, &call->out};
    call->first_image = turn.first_image;
    for (int i = 0; i < COUNT_OF(maps); i++) {
        Map *map = maps[i];
        if (map->data)
            map->data = map->n == parts->images ? map->data + turn.worker * parts->bytes / sizeof(float)
                                                : pixel_at(map, turn.first_image, 0, 0);
        map->n = MIN(map->n, parts->images);
    }
}
