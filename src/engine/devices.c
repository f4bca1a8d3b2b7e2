// The table of backends, and the choice of a device.
#include <stdio.h>
#include <string.h>

#include "engine/engine.h"

typedef struct DeviceKind {
  const Backend *backend;
  bool is_accelerator;  // numbered, with memory of its own
} DeviceKind;

// In the order that "auto" tries them.
static const DeviceKind kinds[] = {
    {&cuda_backend, true},
    {&cpu_backend, false},
    {&reference_backend, false},
};

bool device_is_automatic(const char *name) { return !name || strcmp(name, "auto") == 0; }

static kiln_status take(const DeviceKind *kind, int32_t index, FoundDevice *device) {
  FoundDevice found = {kind->backend, index, kind->is_accelerator};
  snprintf(found.name, sizeof found.name, kind->is_accelerator ? "%s:%d" : "%s", kind->backend->name, index);
  if (kind->backend->probe(index) != KILN_OK) return error_context("device %s", found.name);
  *device = found;
  return KILN_OK;
}

// "" or ":I".
static bool parse_index(const char *suffix, int32_t *index) {
  enum { MOST_DIGITS = 4 };
  *index = 0;
  if (!*suffix) return true;
  const size_t digits = strspn(suffix + 1, "0123456789");
  if (*suffix != ':' || !digits || digits > MOST_DIGITS || suffix[1 + digits]) return false;
  while (*++suffix) *index = *index * 10 + (*suffix - '0');
  return true;
}

static const DeviceKind *kind_named(const char *name, int32_t *index) {
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    const size_t length = strlen(kinds[i].backend->name);
    if (strncmp(name, kinds[i].backend->name, length) == 0 && (kinds[i].is_accelerator || !name[length]) &&
        parse_index(name + length, index))
      return &kinds[i];
  }
  return fail_null(KILN_ERROR_ARGUMENT, "no device is named %s; use auto, cpu, cuda or cuda:I", name);
}

static kiln_status find_named(const char *name, FoundDevice *device) {
  int32_t index;
  const DeviceKind *kind = kind_named(name, &index);
  return kind ? take(kind, index, device) : error_status();
}

// Falling back to the CPU is no news on a machine without a GPU, but with one the user will want to know why.
static bool try_automatically(const DeviceKind *kind, FoundDevice *device, char *reason, size_t capacity) {
  if (take(kind, 0, device) == KILN_OK) return true;
  if (kind->is_accelerator && !(kind->backend->is_absent && kind->backend->is_absent()))
    snprintf(reason, capacity, "%s", kiln_error_message());
  return false;
}

kiln_status kiln_internal_find_device(const char *name, const char *preferred, FoundDevice *device) {
  if (!device_is_automatic(name)) return find_named(name, device);
  if (preferred && find_named(preferred, device) == KILN_OK) return KILN_OK;
  char reason[sizeof device->passed_over] = "";
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    if (!try_automatically(&kinds[i], device, reason, sizeof reason)) continue;
    memcpy(device->passed_over, reason, sizeof reason);
    return KILN_OK;
  }
  return error_status();
}

// ---- Targets, which are all NVIDIA's

static kiln_status check_target(const char *name, const char *device, bool only_spelling) {
  if (!device_is_automatic(device) && strcmp(device, cuda_backend.name) != 0)
    return fail(KILN_ERROR_ARGUMENT, "--target builds for a GPU that is not in this machine, so leave out --device %s",
                device);
  return cuda_backend.probe_target(name, only_spelling);
}

kiln_status kiln_internal_find_target(const char *name, const char *device, FoundDevice *target) {
  TRY(check_target(name, device, false));
  *target = (FoundDevice){&cuda_backend, .has_own_memory = true, .is_target = true};
  snprintf(target->name, sizeof target->name, "%s", name);
  return KILN_OK;
}

kiln_status kiln_internal_check_device_name(const char *name, const char *target) {
  if (!device_is_automatic(name) && !kind_named(name, &(int32_t){0})) return error_status();
  return target ? check_target(target, name, true) : KILN_OK;
}

void kiln_internal_set_python_path(const char *folders) { cuda_backend.set_python_path(folders); }
