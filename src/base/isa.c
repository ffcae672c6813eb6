#include "base/isa.h"

#include "base/error.h"

#include <string.h>

static Isa forced = ISA_COUNT;

const char *isa_name(Isa isa) {
    static const char *const names[ISA_COUNT] = {"portable", "avx2", "avx512", "neon"};
    return names[isa];
}

bool isa_supported(Isa isa) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == ISA_AVX2)
        return avx2;
    if (isa == ISA_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
#elif defined(__aarch64__)
    if (isa == ISA_NEON)
        return true;
#endif
    return isa == ISA_PORTABLE;
}

Isa isa_current(void) {
    if (forced != ISA_COUNT)
        return forced;
    Isa best = ISA_COUNT - 1;
    while (!isa_supported(best))
        best--;
    return best;
}

bool isa_force(const char *name) {
    Isa isa = 0;
    while (isa < ISA_COUNT && strcmp(name, isa_name(isa)) != 0)
        isa++;
    if (isa == ISA_COUNT && strcmp(name, "auto") != 0)
        return fail("unknown instruction set \"%s\"; choose auto, portable, avx2, avx512 or neon", name);
    if (isa != ISA_COUNT && !isa_supported(isa))
        return fail("this CPU has no %s; choose auto", name);
    forced = isa;
    return true;
}
