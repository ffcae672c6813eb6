// Which build of the vector kernels runs. The Makefile compiles each kernels folder once for each instruction set.
#pragma once

#include <stdbool.h>

typedef enum { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_NEON, ISA_COUNT } Isa;

const char *isa_name(Isa isa);
bool isa_supported(Isa isa);
// The best one that this CPU has, unless isa_force() chose another.
Isa isa_current(void);
// Takes a name, or "auto". Call it before a device is opened.
bool isa_force(const char *name);

// In a kernel source, ISA_NAME(table) is table_portable, table_avx2, table_avx512 or table_neon.
#define ISA_NAME(name) ISA_JOIN(name, ISA)
#define ISA_JOIN(name, isa) ISA_PASTE(name, isa)
#define ISA_PASTE(name, isa) name##_##isa

#define ISA_DECLARE(type, name) extern const type name##_portable, name##_avx2, name##_avx512, name##_neon
#if defined(__x86_64__)
#define ISA_TABLE(name, isa)                                                                                           \
    ((isa) == ISA_AVX512 ? &name##_avx512 : (isa) == ISA_AVX2 ? &name##_avx2 : &name##_portable)
#elif defined(__aarch64__)
#define ISA_TABLE(name, isa) ((isa) == ISA_NEON ? &name##_neon : &name##_portable)
#else
#define ISA_TABLE(name, isa) (&name##_portable)
#endif
#define ISA_CHOOSE(name) ISA_TABLE(name, isa_current())
