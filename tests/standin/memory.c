// Device memory, which is host memory between guards, and copies to and from it.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "standin/standin.h"

enum { GUARD_BYTES = 1 << 20, ALIGNMENT = 256 };

// ---- Guards

bool guarded_create(size_t bytes, size_t alignment, Guarded *memory) {
  const size_t aligned = (size_t)round_up((int64_t)bytes, (int64_t)alignment);
  const size_t page_bytes = (size_t)round_up((int64_t)aligned, sysconf(_SC_PAGESIZE));
  char *all = mmap(NULL, page_bytes + 2 * (size_t)GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (all == MAP_FAILED) return false;
  *memory = (Guarded){all + GUARD_BYTES + page_bytes - aligned, all + GUARD_BYTES, bytes, page_bytes};
  if (mprotect(memory->pages, page_bytes, PROT_READ | PROT_WRITE) != 0) {
    guarded_destroy(memory);
    return false;
  }
  memset(memory->pages, POISON, page_bytes);
  return true;
}

static bool is_poison(const char *start, const char *end) {
  return start == end || (*start == (char)POISON && memcmp(start, start + 1, (size_t)(end - start - 1)) == 0);
}

bool guarded_is_intact(const Guarded *memory) {
  return is_poison(memory->pages, memory->data) &&
         is_poison(memory->data + memory->bytes, memory->pages + memory->page_bytes);
}

void guarded_destroy(Guarded *memory) {
  munmap(memory->pages - GUARD_BYTES, memory->page_bytes + 2 * (size_t)GUARD_BYTES);
}

// ---- Allocations

typedef struct Allocation {
  Guarded memory;
  bool pinned, uploaded;
  struct Allocation *next;
} Allocation;

static Allocation *allocations;

static Allocation *allocation_at(const void *address, size_t bytes) {
  for (Allocation *found = allocations; found; found = found->next) {
    const size_t offset = (uintptr_t)address - (uintptr_t)found->memory.data;
    if (offset < found->memory.bytes && bytes <= found->memory.bytes - offset) return found;
  }
  return NULL;
}

bool memory_is_allocated(const void *address, size_t bytes) { return allocation_at(address, bytes); }

bool memory_is_intact(void) {
  for (const Allocation *each = allocations; each; each = each->next)
    if (!guarded_is_intact(&each->memory)) return false;
  return true;
}

void memory_hide_variables(bool hidden) {
  for (const Allocation *each = allocations; each; each = each->next)
    if (!each->pinned && !each->uploaded)
      mprotect(each->memory.pages, each->memory.page_bytes, hidden ? PROT_NONE : PROT_READ | PROT_WRITE);
}

static const size_t device_bytes = (size_t)2 << 30;

static int allocate(void **address, size_t bytes, bool pinned) {
  if (!bytes) return refuse("an allocation of no bytes");
  if (capture_forbids_call()) return refuse("an allocation during a capture");
  if (bytes > device_bytes - (size_t)standin_controls.live_bytes) return DRIVER_ERROR_OUT_OF_MEMORY;
  Allocation *allocation = object_create(sizeof *allocation);
  if (!allocation) return DRIVER_ERROR_OUT_OF_MEMORY;
  *allocation = (Allocation){.pinned = pinned, .next = allocations};
  if (!guarded_create(bytes, ALIGNMENT, &allocation->memory)) {
    object_destroy(allocation);
    return DRIVER_ERROR_OUT_OF_MEMORY;
  }
  allocations = allocation;
  standin_controls.live_bytes += pinned ? 0 : (int64_t)bytes;
  *address = allocation->memory.data;
  return DRIVER_SUCCESS;
}

static int release(const void *address, bool pinned) {
  const int result = streams_perform_all();
  Allocation **link = &allocations;
  while (*link && (*link)->memory.data != address) link = &(*link)->next;
  Allocation *allocation = *link;
  if (!allocation || allocation->pinned != pinned) return refuse("%p was freed, but never allocated so", address);
  *link = allocation->next;
  standin_controls.live_bytes -= pinned ? 0 : (int64_t)allocation->memory.bytes;
  guarded_destroy(&allocation->memory);
  object_destroy(allocation);
  return result;
}

static void *host_address(DevicePointer address) {
  return (void *)(uintptr_t)address;
}  // NOLINT(performance-no-int-to-ptr)

static int measure(size_t *free_bytes, size_t *total_bytes) {
  *free_bytes = device_bytes - (size_t)standin_controls.live_bytes;
  *total_bytes = device_bytes;
  return DRIVER_SUCCESS;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) { return IN_DRIVER(measure(free_bytes, total_bytes)); }

int cuMemAlloc_v2(DevicePointer *memory, size_t bytes) {
  void *address = NULL;
  const int result = IN_DRIVER(allocate(&address, bytes, false));
  *memory = (uintptr_t)address;
  return result;
}

int cuMemFree_v2(DevicePointer memory) { return IN_DRIVER(release(host_address(memory), false)); }

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
  return IN_DRIVER(flags == DRIVER_MEMHOSTALLOC_DEVICEMAP ? allocate(memory, bytes, true)
                                                          : refuse("pinned memory must be mapped"));
}

int cuMemFreeHost(void *memory) { return IN_DRIVER(release(memory, true)); }

int cuMemHostGetDevicePointer_v2(DevicePointer *address, void *memory, unsigned flags) {
  *address = (uintptr_t)memory;
  return IN_DRIVER(!flags && allocation_at(memory, 1) ? DRIVER_SUCCESS : refuse("%p is not pinned", memory));
}

// As with a real driver, memory that it does not know is no error.
static int describe_pointer(unsigned count, const int *attributes, void **values, const void *address) {
  const Allocation *found = allocation_at(address, 1);
  for (unsigned i = 0; found && i < count; i++) {
    switch (attributes[i]) {
      case DRIVER_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)values[i] = DRIVER_MEMORYTYPE_HOST + !found->pinned;
        break;
      case DRIVER_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(DevicePointer *)values[i] = (uintptr_t)found->memory.data;
        break;
      case DRIVER_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)values[i] = found->memory.bytes; break;
      default: return refuse("pointer attribute %d is unknown", attributes[i]);
    }
  }
  return DRIVER_SUCCESS;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, DevicePointer address) {
  return IN_DRIVER(describe_pointer(count, attributes, values, host_address(address)));
}

// ---- Copies

static int check_device_range(const void *address, size_t bytes) {
  const Allocation *allocation = allocation_at(address, bytes);
  return allocation && !allocation->pinned ? DRIVER_SUCCESS
                                           : refuse("%zu bytes at %p are not device memory", bytes, address);
}

static int perform_copy(const StreamWork *work) {
  memmove(work->to, work->from, work->bytes);
  return DRIVER_SUCCESS;
}

// As with a real driver, only a copy whose host side is pinned may outlast the call.
static int copy(void *to, const void *from, size_t bytes, const void *on_device, void *stream) {
  int result = check_device_range(on_device, bytes);
  standin_controls.copies++;
  const Allocation *source = allocation_at(from, bytes), *target = allocation_at(to, bytes);
  if (!source || source->pinned || !target || target->pinned) standin_controls.link_bytes += (int64_t)bytes;
  if (result == DRIVER_SUCCESS) result = stream_add(stream, (StreamWork){perform_copy, to, from, bytes});
  return result != DRIVER_SUCCESS || (source && target) ? result : stream_perform(stream);
}

static int copy_now(void *to, const void *from, size_t bytes, const void *on_device) {
  const int result = copy(to, from, bytes, on_device, NULL);
  if (result == DRIVER_SUCCESS && to == on_device) allocation_at(to, bytes)->uploaded = true;
  return result != DRIVER_SUCCESS ? result : stream_perform(NULL);
}

static int fill(void *to, unsigned char byte, size_t bytes) {
  int result = check_device_range(to, bytes);
  if (result == DRIVER_SUCCESS) result = stream_perform(NULL);
  if (result == DRIVER_SUCCESS) memset(to, byte, bytes);
  return result;
}

int cuMemsetD8_v2(DevicePointer to, unsigned char byte, size_t bytes) {
  return IN_DRIVER(fill(host_address(to), byte, bytes));
}

int cuMemcpyHtoD_v2(DevicePointer to, const void *from, size_t bytes) {
  return IN_DRIVER(copy_now(host_address(to), from, bytes, host_address(to)));
}

int cuMemcpyDtoH_v2(void *to, DevicePointer from, size_t bytes) {
  return IN_DRIVER(copy_now(to, host_address(from), bytes, host_address(from)));
}

int cuMemcpyHtoDAsync_v2(DevicePointer to, const void *from, size_t bytes, void *stream) {
  return IN_DRIVER(copy(host_address(to), from, bytes, host_address(to), stream));
}

int cuMemcpyDtoHAsync_v2(void *to, DevicePointer from, size_t bytes, void *stream) {
  return IN_DRIVER(copy(to, host_address(from), bytes, host_address(from), stream));
}

int cuMemcpyDtoDAsync_v2(DevicePointer to, DevicePointer from, size_t bytes, void *stream) {
  return IN_DRIVER(check_device_range(host_address(to), bytes)
                       ?: copy(host_address(to), host_address(from), bytes, host_address(from), stream));
}
