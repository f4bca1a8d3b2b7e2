// The limits of each architecture, and the spelling of --target.
#include "backends/cuda/compile/named_targets.h"

#include <stdio.h>
#include <string.h>

#include "base/bytes.h"

typedef struct Architecture {
  int32_t number;
  int32_t first_cuda, last_cuda;  // the last is 0 while new drivers serve it
  // Of a common card. The count shapes grids and estimates, but no kernel needs it to be right.
  int32_t multiprocessors;
  int32_t block_shared_kib, multiprocessor_shared_kib, block_registers, multiprocessor_threads;
  bool is_jetson;  // its CUDA comes with the board's JetPack
  const char *board;
} Architecture;

static const Architecture architectures[] = {
    {53, 10020, 10020, 1, 48, 64, 32768, 2048, true, "nano"},
    {60, 10020, 0, 56, 48, 64, 65536, 2048},
    {61, 10020, 0, 20, 48, 96, 65536, 2048},
    {62, 10020, 10020, 2, 48, 64, 32768, 2048, true},
    {70, 10020, 0, 80, 96, 96, 65536, 2048},
    {72, 10020, 12020, 6, 96, 96, 65536, 2048, true, "xavier"},
    {75, 10020, 0, 40, 64, 64, 65536, 1024},
    {80, 11000, 0, 108, 163, 164, 65536, 2048},
    {86, 11010, 0, 68, 99, 100, 65536, 1536},
    {87, 11040, 0, 8, 163, 164, 65536, 1536, true, "orin"},
    {89, 11080, 0, 58, 99, 100, 65536, 1536},
    {90, 11080, 0, 132, 227, 228, 65536, 2048},
    {100, 12080, 0, 148, 227, 228, 65536, 2048},
    {103, 12090, 0, 148, 227, 228, 65536, 2048},
    {110, 13000, 0, 20, 227, 228, 65536, 1536, true},
    {120, 12080, 0, 84, 99, 100, 65536, 1536},
    {121, 12090, 0, 48, 99, 100, 65536, 1536},
};

enum { FIRST_DEPENDENT_LAUNCH_CUDA = 12030 };  // whose graphs have programmatic edges

int32_t architecture_first_cuda(int32_t architecture) {
  for (size_t i = 0; i < COUNT_OF(architectures); i++)
    if (architectures[i].number == architecture) return architectures[i].first_cuda;
  return 0;
}

static const Architecture *find_architecture(Span name) {
  char numbers[256] = "";
  for (const Architecture *row = architectures; row < architectures + COUNT_OF(architectures); row++) {
    char own[16];
    snprintf(own, sizeof own, "sm_%d", row->number);
    if (span_equals(name, own) || (row->board && span_equals(name, row->board))) return row;
    snprintf(numbers + strlen(numbers), sizeof numbers - strlen(numbers), ", %s", own);
  }
  return fail_null(KILN_ERROR_ARGUMENT, "the targets are nano, xavier, orin%s", numbers);
}

// "12.2", or "12" for 12.0.
static kiln_status parse_version(const char *text, int32_t *version) {
  const char *digits = "0123456789";
  const bool has_major = strspn(text, digits) == 2;
  const bool has_minor = has_major && text[2] == '.' && strspn(text + 3, digits) == 1;
  if (!has_major || text[has_minor ? 4 : 2])
    return fail(KILN_ERROR_ARGUMENT, "after the colon comes a version of CUDA, as in orin:12.2");
  *version = (text[0] - '0') * 10000 + (text[1] - '0') * 1000 + (has_minor ? (text[3] - '0') * 10 : 0);
  return KILN_OK;
}

static kiln_status check_version(const Architecture *row, int32_t version) {
  if (version < row->first_cuda)
    return fail(KILN_ERROR_ARGUMENT, "that GPU needs CUDA %d.%d or later", cuda_major(row->first_cuda),
                cuda_minor(row->first_cuda));
  if (row->last_cuda && version > row->last_cuda)
    return fail(KILN_ERROR_ARGUMENT, "the last CUDA for that GPU is %d.%d", cuda_major(row->last_cuda),
                cuda_minor(row->last_cuda));
  return KILN_OK;
}

static kiln_status parse_target(const char *name, Target *target) {
  const size_t length = strcspn(name, ":");
  const Architecture *row = find_architecture((Span){(const uint8_t *)name, length});
  if (!row) return error_status();
  // A Jetson keeps the CUDA that it came with, while a card's driver is easily updated to whatever the code needs.
  int32_t version = row->is_jetson ? row->first_cuda : 0;
  if (name[length]) {
    TRY(parse_version(name + length + 1, &version));
    TRY(check_version(row, version));
  }
  *target = (Target){.architecture = row->number,
                     .cuda_version = version,
                     .multiprocessors = row->multiprocessors,
                     .tier = TIER_WGMMA,
                     .block_shared_bytes = row->block_shared_kib << 10,
                     .block_registers = row->block_registers,
                     .multiprocessor_shared_bytes = row->multiprocessor_shared_kib << 10,
                     .multiprocessor_threads = row->multiprocessor_threads,
                     .dependent_launch = !version || version >= FIRST_DEPENDENT_LAUNCH_CUDA,
                     .carveout = -1};
  snprintf(target->name, sizeof target->name, "%.*s", (int)length, name);
  target_settle(target);
  return KILN_OK;
}

kiln_status target_from_name(const char *name, Target *target) {
  return parse_target(name, target) == KILN_OK ? KILN_OK : error_context("--target %s", name);
}
