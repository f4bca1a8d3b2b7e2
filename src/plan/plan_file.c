// Reads a plan's file. Mapping it would be simpler, but a copy over the file would then change or kill the process.
#include "plan/plan_file.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "plan/sections.h"

enum { HUGE_PAGES_FROM = 8 << 20 };

typedef struct Range {
  size_t offset, size;
} Range;

struct PlanFile {
  int descriptor;
  uint8_t *bytes;
  size_t size;
  pthread_mutex_t lock;  // over restoring
  LIST(Range) dropped;
};

static kiln_status read_content(PlanFile *file) {
  uint8_t start[PLAN_HEADER_BYTES];
  const size_t start_size = file->size < sizeof start ? file->size : sizeof start;
  TRY(file_read_at(file->descriptor, 0, start, start_size));
  TRY(sections_check_header((Span){start, start_size}, file->size));
  void *bytes = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) return fail(KILN_ERROR_MEMORY, "out of memory: %zu bytes were needed", file->size);
  file->bytes = bytes;
  // Huge pages are quicker to fill, but later the system must not gather the remains of dropped ones into new ones.
  if (file->size >= HUGE_PAGES_FROM) madvise(bytes, file->size, MADV_HUGEPAGE);
  const kiln_status status = file_read_at(file->descriptor, 0, bytes, file->size);
  madvise(bytes, file->size, MADV_NOHUGEPAGE);
  return status;
}

kiln_status plan_file_read(const char *path, PlanFile **result) {
  PlanFile *file = HEAP_NEW(PlanFile, 1);
  if (!file) return error_status();
  *file = (PlanFile){.descriptor = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
  kiln_status status = file_open(path, &file->descriptor, &file->size);
  if (status == KILN_OK) status = read_content(file);
  if (status == KILN_OK)
    *result = file;
  else
    plan_file_close(file);
  return status;
}

Span plan_file_content(const PlanFile *file) { return (Span){file->bytes, file->size}; }

void plan_file_close(PlanFile *file) {
  if (!file) return;
  if (file->bytes) munmap(file->bytes, file->size);
  if (file->descriptor >= 0) close(file->descriptor);
  pthread_mutex_destroy(&file->lock);
  free(file->dropped.items);
  free(file);
}

void plan_file_drop(PlanFile *file, Span part) {
  const size_t page = (size_t)getpagesize(), offset = (size_t)(part.data - file->bytes);
  const size_t first = (offset + page - 1) / page * page, end = (offset + part.size) / page * page;
  if (first < end && LIST_PUSH(&file->dropped, (Range){first, end - first}) == KILN_OK)
    madvise(file->bytes + first, end - first, MADV_DONTNEED);
}

// The list of sections is never dropped, so the checksums are those of the plan that was opened.
static kiln_status read_dropped(PlanFile *file) {
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < file->dropped.count && status == KILN_OK; i++) {
    const Range range = file->dropped.items[i];
    status = file_read_at(file->descriptor, range.offset, file->bytes + range.offset, range.size);
  }
  Sections sections = {0};
  if (status == KILN_OK) status = sections_read(plan_file_content(file), &sections);
  free(sections.items);
  if (status == KILN_OK) file->dropped.count = 0;
  if (status == KILN_OK || status == KILN_ERROR_MEMORY) return status;
  return fail(KILN_ERROR_FILE,
              "this needs the weights in the plan's file, which has been overwritten or cannot be read any more; open "
              "the plan again");
}

kiln_status plan_file_restore(PlanFile *file) {
  if (!file) return KILN_OK;
  pthread_mutex_lock(&file->lock);
  const kiln_status status = file->dropped.count ? read_dropped(file) : KILN_OK;
  pthread_mutex_unlock(&file->lock);
  return status;
}
