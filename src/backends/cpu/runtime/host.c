// Asks the processor and Linux what they offer.
#include "backends/cpu/runtime/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"

enum { HUGE_PAGE = 2 << 20, ASSUMED_CACHE = 256 << 10 };

// ---- Instruction sets

static bool always(void) { return true; }

#ifdef HAVE_AVX2
static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#endif

#if defined(THROUGH_SIMDE)
static bool has_avx512(void) { return has_avx2(); }
#elif defined(HAVE_AVX512)
static bool has_avx512(void) { return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"); }
#endif

#ifdef HAVE_AVX512_DOT
static bool has_avx512_vnni(void) { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }
#endif

#ifdef HAVE_AVX2_DOT
#include <cpuid.h>
static bool has_avx_vnni(void) {
  unsigned features, unused;
  return has_avx2() && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features >> 4 & 1;
}
#endif

#ifdef HAVE_NEON_DOT
#include <sys/auxv.h>
enum { HAS_DOT_PRODUCTS = 1 << 20 };  // HWCAP_ASIMDDP, which older C libraries do not name
static bool has_neon_dot(void) { return getauxval(AT_HWCAP) & HAS_DOT_PRODUCTS; }
#endif

static const struct {
  const Kernels *kernels;
  bool (*is_present)(void);
} sets[] = {
#ifdef HAVE_AVX512_DOT
    {&cpu_kernels_avx512_dot, has_avx512_vnni},
#endif
#ifdef HAVE_AVX512
    {&cpu_kernels_avx512, has_avx512},
#endif
#ifdef HAVE_AVX2_DOT
    {&cpu_kernels_avx2_dot, has_avx_vnni},
#endif
#ifdef HAVE_AVX2
    {&cpu_kernels_avx2, has_avx2},
#endif
#ifdef HAVE_NEON_DOT
    {&cpu_kernels_neon_dot, has_neon_dot},
#endif
#ifdef HAVE_NEON
    {&cpu_kernels_neon, always},
#endif
    {&cpu_kernels_portable, always},
};

const Kernels *host_kernel_set(int index) {
  for (size_t i = 0; i < COUNT_OF(sets); i++)
    if (sets[i].is_present() && index-- == 0) return sets[i].kernels;
  return NULL;
}

kiln_status host_choose_kernels(const Kernels **kernels) {
  const char *cap = getenv("KILN_CPU_ISA");
  bool allowed = !cap || !*cap;
  char names[128] = "";
  for (size_t i = 0; i < COUNT_OF(sets); i++) {
    allowed = allowed || strcmp(cap, sets[i].kernels->name) == 0;
    if (allowed && sets[i].is_present()) {
      *kernels = sets[i].kernels;
      return KILN_OK;
    }
    snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? ", " : "", sets[i].kernels->name);
  }
  return fail(KILN_ERROR_ARGUMENT, "KILN_CPU_ISA is '%s'; unset it, or use one of %s", cap, names);
}

bool host_has_separate_adders(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

bool host_has_one_integer_multiplier(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("amdfam17h") || __builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell");
#else
  return false;
#endif
}

size_t host_cache_bytes(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
  const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes >= ASSUMED_CACHE) return (size_t)min64(bytes, 2 << 20);
#endif
  return ASSUMED_CACHE;
}

// ---- Memory

void *host_pages(size_t *bytes, bool huge) {
  const size_t page = huge ? HUGE_PAGE : (size_t)getpagesize(), slack = page - (size_t)getpagesize();
  const size_t size = (size_t)round_up((int64_t)*bytes, (int64_t)page);
  char *start = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return fail_null(KILN_ERROR_MEMORY, "out of memory: %zu bytes were needed", *bytes);
  const size_t before = -(uintptr_t)start % page;
  if (before) munmap(start, before);
  if (slack > before) munmap(start + before + size, slack - before);
  madvise(start + before, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  *bytes = size;
  return start + before;
}

void host_pages_free(void *pages, size_t bytes) {
  if (pages) munmap(pages, bytes);
}

// ---- Floating-point mode

#if defined(__x86_64__)
static const uint64_t flush_bits = 0x8040;
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
void host_restore_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
static const uint64_t flush_bits = 1 << 24;
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void host_restore_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
static const uint64_t flush_bits = 0;
static uint64_t float_mode(void) { return 0; }
void host_restore_float_mode(uint64_t mode) { (void)mode; }
#endif

uint64_t host_flush_subnormals(void) {
  const uint64_t mode = float_mode();
  host_restore_float_mode(mode | flush_bits);
  return mode;
}
