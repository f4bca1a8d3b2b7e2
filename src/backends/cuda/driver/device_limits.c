// Parses and applies limits on a device.
#include "backends/cuda/driver/device_limits.h"

#include <string.h>

#include "base/bytes.h"
#include "base/numbers.h"

static const char *const tier_names[] = {[TIER_SIMT] = "simt", [TIER_MMA] = "mma", [TIER_WGMMA] = "wgmma"};

static const struct {
  const char *name;
  size_t offset;
  int32_t least, most;
  bool only_lowers;
} numbers[] = {
    {"architecture", offsetof(Device, target.architecture), OLDEST_ARCHITECTURE, 999, true},
    {"multiprocessors", offsetof(Device, target.multiprocessors), 1, INT32_MAX, true},
    {"shared", offsetof(Device, target.block_shared_bytes), 16384, INT32_MAX, true},
    {"multiprocessor_shared", offsetof(Device, target.multiprocessor_shared_bytes), 16384, INT32_MAX, true},
    {"registers", offsetof(Device, target.block_registers), 16384, INT32_MAX, true},
    {"carveout", offsetof(Device, target.carveout), 0, 100, false},
    {"mapped", offsetof(Device, mapped_bytes), 0, 1 << 30, false},
};

static kiln_status parse_number(Span text, int32_t least, int32_t most, int32_t *number) {
  int64_t value = text.size ? 0 : -1;
  for (size_t i = 0; i < text.size && value >= 0 && value <= most; i++)
    value = text.data[i] >= '0' && text.data[i] <= '9' ? value * 10 + (text.data[i] - '0') : -1;
  if (value < least || value > most) return fail(KILN_ERROR_ARGUMENT, "it needs a number from %d to %d", least, most);
  *number = (int32_t)value;
  return KILN_OK;
}

static kiln_status limit_tier(Device *device, Span value) {
  for (size_t tier = 0; tier < COUNT_OF(tier_names); tier++) {
    if (!span_equals(value, tier_names[tier])) continue;
    device->target.tier = (Tier)min64(device->target.tier, (int64_t)tier);
    return KILN_OK;
  }
  return fail(KILN_ERROR_ARGUMENT, "the tiers are simt, mma and wgmma");
}

static kiln_status apply(Device *device, Span name, Span value) {
  int32_t number;
  if (span_equals(name, "tier")) return limit_tier(device, value);
  if (span_equals(name, "dependent_launch")) {
    TRY(parse_number(value, 0, 1, &number));
    device->target.dependent_launch &= number;
    return KILN_OK;
  }
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    if (!span_equals(name, numbers[i].name)) continue;
    int32_t *field = (int32_t *)((char *)device + numbers[i].offset);
    TRY(parse_number(value, numbers[i].least, numbers[i].most, &number));
    if (number < *field || !numbers[i].only_lowers) *field = number;
    return KILN_OK;
  }
  return fail(KILN_ERROR_ARGUMENT,
              "the limits are tier, architecture, multiprocessors, shared, multiprocessor_shared, registers, "
              "dependent_launch, carveout and mapped");
}

static kiln_status apply_all(Device *device, const char *limits) {
  while (limits && *limits) {
    const size_t length = strcspn(limits, ","), name_length = strcspn(limits, ",=");
    const size_t skipped = name_length < length ? name_length + 1 : length;
    const uint8_t *text = (const uint8_t *)limits;
    if (apply(device, (Span){text, name_length}, (Span){text + skipped, length - skipped}) != KILN_OK)
      return error_context("KILN_CUDA_LIMITS: %.*s", (int)length, limits);
    limits += length + (limits[length] == ',');
  }
  return KILN_OK;
}

kiln_status device_limit(Device *device, const char *limits) {
  Target *target = &device->target;
  const int32_t architecture = target->architecture;
  target->tier = TIER_WGMMA;
  target->carveout = -1;
  TRY(apply_all(device, limits));
  target->needs_ptx = target->architecture != architecture;
  target->dependent_launch &= target->tier == TIER_WGMMA;
  target_settle(target);
  return KILN_OK;
}
