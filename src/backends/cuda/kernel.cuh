// What all kernels share. A thread works on a pack of neighbouring channels, in fp32 whatever the tensor holds.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <string.h>

#include "backends/cuda/device.h"

#define INLINE static __device__ __forceinline__
// For code that is long or seldom run, which inlined in each lane of each kernel would flood the instruction cache.
#define OUT_OF_LINE [[maybe_unused]] static __device__ __attribute__((noinline))
// Lanes must be unrolled, or a pack would live in local memory instead of registers.
#define EACH_LANE(i) _Pragma("unroll") for (int i = 0; i < PACK; i++)

enum { BLOCK = 256 };

struct Pack {
    float lane[PACK];

    __device__ float &operator[](int i) {
        return lane[i];
    }
    __device__ float operator[](int i) const {
        return lane[i];
    }
};

template <typename... Parameters, typename... Arguments>
static cudaError_t try_launch(const Device *device, void (*kernel)(Parameters...), dim3 grid, int threads,
                              Arguments... arguments) {
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = dim3(threads);
    config.stream = device->stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

#define LAUNCH(device, kernel, ...) cuda_succeeded(try_launch(device, kernel, __VA_ARGS__), #kernel)

SHARED int pixels_of(const View &view) {
    return view.n * view.h * view.w;
}

SHARED int packs_of(int channels) {
    return (channels - 1) / PACK + 1;
}

INLINE Pack pack_of(float value) {
    Pack pack;
    EACH_LANE(i) pack[i] = value;
    return pack;
}

INLINE Pack operator+(Pack a, const Pack &b) {
    EACH_LANE(i) a[i] += b[i];
    return a;
}

INLINE Pack operator-(Pack a, const Pack &b) {
    EACH_LANE(i) a[i] -= b[i];
    return a;
}

INLINE Pack operator*(Pack a, const Pack &b) {
    EACH_LANE(i) a[i] *= b[i];
    return a;
}

INLINE Pack operator*(Pack a, float factor) {
    EACH_LANE(i) a[i] *= factor;
    return a;
}

INLINE ptrdiff_t place_of(const View &view, int pixel, int channel) {
    return (ptrdiff_t)pixel * view.stride + channel;
}

INLINE float load_element(const char *data, ptrdiff_t at, bool halves) {
    return halves ? __half2float(((const __half *)data)[at]) : ((const float *)data)[at];
}

INLINE void store_element(char *data, ptrdiff_t at, bool halves, float value) {
    if (halves)
        ((__half *)data)[at] = __float2half_rn(value);
    else
        ((float *)data)[at] = value;
}

INLINE float load_one(const View &view, int pixel, int channel) {
    return load_element(view.data, place_of(view, pixel, channel), view.half);
}

INLINE void store_one(const View &view, int pixel, int channel, float value, bool add = false) {
    store_element(view.data, place_of(view, pixel, channel), view.half,
                  add ? value + load_one(view, pixel, channel) : value);
}

INLINE Pack load_floats(const float *values) {
    float4 low = ((const float4 *)values)[0], high = ((const float4 *)values)[1];
    return Pack{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

INLINE void store_floats(float *values, const Pack &pack) {
    ((float4 *)values)[0] = float4{pack[0], pack[1], pack[2], pack[3]};
    ((float4 *)values)[1] = float4{pack[4], pack[5], pack[6], pack[7]};
}

INLINE Pack load_halves(const __half *values) {
    uint4 bits = *(const uint4 *)values;
    const unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
    Pack pack;
    EACH_LANE(i) pack[i] = __half2float(__ushort_as_half((unsigned short)(words[i / 2] >> i % 2 * 16)));
    return pack;
}

INLINE unsigned two_halves(float low, float high) {
    __half2_raw pair = __floats2half2_rn(low, high);
    return pair.x | (unsigned)pair.y << 16;
}

INLINE void store_halves(__half *values, const Pack &pack) {
    *(uint4 *)values = uint4{two_halves(pack[0], pack[1]), two_halves(pack[2], pack[3]), two_halves(pack[4], pack[5]),
                             two_halves(pack[6], pack[7])};
}

INLINE Pack without_padding(Pack pack, int lanes) {
    EACH_LANE(i) pack[i] = i < lanes ? pack[i] : 0;
    return pack;
}

// Whether kernels may take FAST, which removes the branches between loads so that several are in flight at once.
static inline bool is_fast(const View &view) {
    return view.half && view.whole >= view.c;
}

// The lanes from `first` to `end` of a pack that cannot move as a vector. The others read as 0.
OUT_OF_LINE Pack load_lanes(const char *data, ptrdiff_t at, bool halves, int first, int end) {
    Pack pack;
    EACH_LANE(i) pack[i] = i >= first && i < end ? load_element(data, at + i, halves) : 0;
    return pack;
}

OUT_OF_LINE void store_lanes(char *data, ptrdiff_t at, bool halves, int end, Pack pack) {
    EACH_LANE(i) if (i < end) store_element(data, at + i, halves, pack[i]);
}

// Channels outside the tensor read as 0. `channel` is a multiple of PACK unless view.whole is 0.
template <bool FAST = false> INLINE Pack load(const View &view, int pixel, int channel) {
    ptrdiff_t at = place_of(view, pixel, channel);
    if (!FAST && (unsigned)channel >= (unsigned)view.whole)
        return load_lanes(view.data, at, view.half, -channel, view.c - channel);
    Pack pack = FAST || view.half ? load_halves((const __half *)view.data + at) : load_floats((float *)view.data + at);
    return without_padding(pack, view.c - channel);
}

template <bool FAST = false> INLINE void store(const View &view, int pixel, int channel, Pack pack, bool add = false) {
    if (add)
        pack = pack + load<FAST>(view, pixel, channel);
    ptrdiff_t at = place_of(view, pixel, channel);
    pack = without_padding(pack, view.c - channel);
    if (!FAST && channel >= view.whole)
        store_lanes(view.data, at, view.half, view.c - channel, pack);
    else if (FAST || view.half)
        store_halves((__half *)view.data + at, pack);
    else
        store_floats((float *)view.data + at, pack);
}

OUT_OF_LINE float curve_value(Activation kind, float x) {
    return activate(kind, x);
}

OUT_OF_LINE float curve_slope(Activation kind, float x) {
    return activation_slope(kind, x);
}

INLINE Pack activated(Activation kind, Pack pack) {
    if (is_rectifier(kind)) {
        EACH_LANE(i) pack[i] = pack[i] > 0 ? pack[i] : rectifier_leak(kind) * pack[i];
    } else {
        EACH_LANE(i) pack[i] = curve_value(kind, pack[i]);
    }
    return pack;
}

INLINE Pack slopes(Activation kind, Pack pack) {
    if (is_rectifier(kind)) {
        EACH_LANE(i) pack[i] = pack[i] > 0 ? 1 : rectifier_leak(kind);
    } else {
        EACH_LANE(i) pack[i] = curve_slope(kind, pack[i]);
    }
    return pack;
}

// The first maximum wins, and a NaN is let through, so that a diverged run shows in its loss.
INLINE bool beats(float value, float best) {
    return value > best || value != value;
}

struct Spot {
    int pixel, image, y, x, channel;
};

INLINE Spot spot_at(const View &view, int pixel, int channel) {
    unsigned row = (unsigned)pixel / view.w, image = row / view.h;
    return Spot{pixel, (int)image, (int)(row - image * view.h), (int)(pixel - row * view.w), channel};
}

INLINE int pixel_at(const View &view, int image, int y, int x) {
    return (image * view.h + y) * view.w + x;
}

// Most kernels give each pack of one tensor a thread: they are launched on blocks_for() and begin with find_spot().
static inline dim3 blocks_for(const View &view) {
    return dim3(divide_up(pixels_of(view) * packs_of(view.c), BLOCK));
}

INLINE bool find_spot(const View &view, Spot *spot) {
    unsigned index = blockIdx.x * BLOCK + threadIdx.x, packs = packs_of(view.c), pixel = index / packs;
    *spot = spot_at(view, (int)pixel, (int)(index - pixel * packs) * PACK);
    return pixel < (unsigned)pixels_of(view);
}

// Kernels that sum over pixels see a block as a table: a column for each of some packs, chosen by blockIdx.y, and
// rows that share the pixels out.
enum { MAX_COLUMNS = BLOCK / PACK };

struct Seat {
    int row, rows, channel;
    bool used;
};

INLINE Seat find_seat(int columns, int channels) {
    Seat seat = {(int)threadIdx.x / columns, BLOCK / columns,
                 (int)(blockIdx.y * columns + threadIdx.x % columns) * PACK, false};
    seat.used = seat.row < seat.rows && seat.channel < channels;
    return seat;
}

// Every thread calls it. Thread t below columns * PACK gets the total of the block's t-th channel. It is summed in a
// fixed order, and in two rounds, which keeps the chains of additions short and so both quick and accurate.
INLINE float sum_rows(const Pack &mine, int columns) {
    __shared__ float table[PACK][BLOCK + 4], subtotals[BLOCK]; // The 4 spreads the reads over the banks.
    int lane = threadIdx.x % PACK, part = threadIdx.x / PACK, parts = MAX_COLUMNS / columns * columns;
    EACH_LANE(i) table[i][threadIdx.x] = mine[i];
    __syncthreads();
    float subtotal = 0, total = 0;
    for (int thread = part; thread < BLOCK / columns * columns; thread += parts)
        subtotal += table[lane][thread];
    subtotals[threadIdx.x] = subtotal;
    __syncthreads();
    for (; part < parts; part += columns)
        total += subtotals[part * PACK + lane];
    return total;
}

// The channel whose total sum_rows() gives this thread, or -1.
INLINE int summed_channel(int columns, int channels) {
    int channel = blockIdx.y * columns * PACK + threadIdx.x;
    return (int)threadIdx.x < columns * PACK && channel < channels ? channel : -1;
}

// Sums over an image take a block for each image and four packs, which is 64 bytes of each pixel.
enum { IMAGE_COLUMNS = 4 };

static inline dim3 blocks_by_image(const View &view) {
    return dim3(view.n, divide_up(packs_of(view.c), IMAGE_COLUMNS));
}

// Padding is stored too, since a convolution may read it.
INLINE void store_image_sum(const View &view, const Pack &mine, bool add) {
    float total = sum_rows(mine, IMAGE_COLUMNS);
    int channel = summed_channel(IMAGE_COLUMNS, view.stride);
    if (channel >= 0)
        store_one(view, blockIdx.x, channel, channel < view.c ? total : 0, add);
}
