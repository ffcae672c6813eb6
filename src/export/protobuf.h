// Writes the protocol buffers that an ONNX file is made of. It cannot read them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Starts as zeros. A lack of memory is remembered, and passes to the parent, so only the outermost needs checking.
typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    bool lacked_memory;
} Message;

void put_integer(Message *message, int field, int64_t value);
void put_float(Message *message, int field, float value);
void put_bytes(Message *message, int field, const void *bytes, size_t size);
void put_text(Message *message, int field, const char *text);
// Only the start of a field of this many bytes, for content that is too large to copy.
void put_length(Message *message, int field, size_t size);
// Also frees the child.
void put_message(Message *message, int field, Message *child);
