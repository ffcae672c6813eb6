// For LD_PRELOAD: makes each read of an image take 5 ms longer, as on a busy network disk.
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int descriptor, void *bytes, size_t size, off_t offset) { // NOLINT(readability-inconsistent-*)
    usleep(5000);
    return syscall(SYS_pread64, descriptor, bytes, size, offset);
}
