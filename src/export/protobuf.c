#include "export/protobuf.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { WIRE_VARINT = 0, WIRE_LENGTH = 2, WIRE_32_BITS = 5 };

static void append(Message *message, const void *bytes, size_t size) {
    message->lacked_memory |= !RESERVE(message->bytes, message->capacity, message->size + size);
    if (message->lacked_memory || size == 0)
        return;
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

static void append_varint(Message *message, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        append(message, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    append(message, &(uint8_t){(uint8_t)value}, 1);
}

void put_integer(Message *message, int field, int64_t value) {
    append_varint(message, (uint64_t)field << 3 | WIRE_VARINT);
    append_varint(message, (uint64_t)value);
}

void put_float(Message *message, int field, float value) {
    append_varint(message, (uint64_t)field << 3 | WIRE_32_BITS);
    append(message, &value, sizeof value);
}

void put_length(Message *message, int field, size_t size) {
    append_varint(message, (uint64_t)field << 3 | WIRE_LENGTH);
    append_varint(message, size);
}

void put_bytes(Message *message, int field, const void *bytes, size_t size) {
    put_length(message, field, size);
    append(message, bytes, size);
}

void put_text(Message *message, int field, const char *text) {
    put_bytes(message, field, text, strlen(text));
}

void put_message(Message *message, int field, Message *child) {
    message->lacked_memory |= child->lacked_memory;
    put_bytes(message, field, child->bytes, child->size);
    free(child->bytes);
    *child = (Message){0};
}
