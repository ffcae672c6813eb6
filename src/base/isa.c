#include "base/isa.h"

#include "base/error.h"

#include <string.h>

static Isa forced = ISA_COUNT;

const char *isa_name(Isa isa) {
    static const char *const names[ISA_COUNT] = {"portable", "avx2", "avx512"};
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
#endif
    return isa == ISA_PORTABLE;
}

Isa isa_current(void) {
    if (forced != ISA_COUNT)
        return forced;
    return isa_supported(ISA_AVX512) ? ISA_AVX512 : isa_supported(ISA_AVX2) ? ISA_AVX2 : ISA_PORTABLE;
}

bool isa_force(const char *name) {
    Isa isa = 0;
    while (isa < ISA_COUNT && strcmp(name, isa_name(isa)) != 0)
        isa++;
    if (isa == ISA_COUNT && strcmp(name, "auto") != 0)
        return fail("unknown instruction set \"%s\"; choose auto, portable, avx2 or avx512", name);
    if (isa != ISA_COUNT && !isa_supported(isa))
        return fail("this CPU has no %s; choose auto", name);
    forced = isa;
    return true;
}
