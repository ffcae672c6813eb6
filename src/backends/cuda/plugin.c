// The plug-in's one symbol.
#include "backends/cuda/device.h"

__attribute__((visibility("default"))) const Backend trainer_backend = {
    .version = BACKEND_VERSION,
    .open = open_device,
    .close = close_device,
    .hold_state = hold_state,
    .write_state = write_state,
    .read_state = read_state,
    .footprint = program_footprint,
    .prepare = prepare_program,
    .release = release_program,
    .borrow_batch = borrow_batch,
    .begin_pass = begin_pass,
    .nodes = &node_calls,
    .end_pass = end_pass,
    .update = queue_update,
    .collect = collect_update,
    .read_tensor = read_tensor,
    .wait = wait_for_device,
    .usage = read_usage,
    .fork_stream = fork_stream,
    .join_stream = join_stream,
};
