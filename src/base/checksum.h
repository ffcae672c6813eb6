// CRC-32, as in zip and PNG.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

// Start with a `checksum` of 0. zlib's crc32_z() does the same, but Red Hat 7's zlib lacks it.
static inline uint32_t checksum_add(uint32_t checksum, const void *bytes, size_t size) {
    const size_t most = (size_t)1 << 30;
    for (size_t done = 0; done < size; done += most)
        checksum =
            (uint32_t)crc32(checksum, (const Bytef *)bytes + done, (uInt)(size - done < most ? size - done : most));
    return checksum;
}
