// Reads entries of zip archives.
#include "formats/zip_archive.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include "base/limits.h"

typedef kiln_status (*Sink)(void *target, const uint8_t *data, size_t size);

bool archive_recognises(Span content) { return span_starts_with(content, "PK\3\4", 4); }

kiln_status archive_open(Span content, Archive **archive) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source = zip_source_buffer_create(content.data, content.size, 0, &error);
  Archive *opened = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
  if (opened) {
    *archive = opened;
  } else {
    zip_source_free(source);
    error_record(KILN_ERROR_FORMAT, "the zip archive is cut short or damaged (%s); copy or download it again",
                 zip_error_strerror(&error));
  }
  zip_error_fini(&error);
  return opened ? KILN_OK : KILN_ERROR_FORMAT;
}

void archive_close(Archive *archive) {
  if (archive) zip_discard(archive);
}

bool archive_has(Archive *archive, const char *name) { return zip_name_locate(archive, name, ZIP_FL_NODIR) >= 0; }

static kiln_status fail_entry(const char *name, const char *cause) {
  return fail(KILN_ERROR_FORMAT, "cannot read %s in the zip archive (%s); copy or download it again", name, cause);
}

// libzip compares the checksum only in the read that finds the end.
static kiln_status pour(zip_file_t *entry, const char *name, uint64_t declared, Sink sink, void *target) {
  uint8_t part[1 << 16];
  for (;;) {
    const zip_int64_t size = zip_fread(entry, part, sizeof part);
    if (size < 0) return fail_entry(name, zip_file_strerror(entry));
    if ((uint64_t)size > declared) return fail_entry(name, "it is longer than it declares");
    if (size == 0) return declared ? fail_entry(name, "it is shorter than it declares") : KILN_OK;
    declared -= (uint64_t)size;
    TRY(sink(target, part, (size_t)size));
  }
}

static kiln_status read_entry(Archive *archive, const char *name, int64_t limit, Sink sink, void *target) {
  zip_stat_t about;
  if (zip_stat(archive, name, ZIP_FL_NODIR, &about) != 0)
    return fail(KILN_ERROR_FORMAT, "the zip archive has no %s", name);
  if (about.size > (uint64_t)limit)
    return fail(KILN_ERROR_LIMIT, "%s in the zip archive is over the limit of %d MiB", name, (int)(limit >> 20));
  zip_file_t *entry = zip_fopen_index(archive, about.index, 0);
  if (!entry) return fail_entry(name, zip_strerror(archive));
  const kiln_status status = pour(entry, name, about.size, sink, target);
  zip_fclose(entry);
  return status;
}

static kiln_status to_writer(void *writer, const uint8_t *data, size_t size) {
  write_bytes(writer, data, size);
  return writer_status(writer);
}

kiln_status archive_read(Archive *archive, const char *name, int64_t limit, Writer *content) {
  return read_entry(archive, name, limit, to_writer, content);
}

// A file in memory takes a write whole, unless memory runs out.
static kiln_status to_descriptor(void *descriptor, const uint8_t *data, size_t size) {
  return write(*(int *)descriptor, data, size) == (ssize_t)size ? KILN_OK : fail_memory();
}

kiln_status archive_unpack(Archive *archive, const char *name, int *descriptor) {
  int file = memfd_create(name, MFD_CLOEXEC);
  if (file < 0) return fail(KILN_ERROR_FILE, "cannot create a file in memory: %s", strerror(errno));
  const kiln_status status = read_entry(archive, name, LIMIT_FILE_BYTES, to_descriptor, &file);
  if (status == KILN_OK) {
    *descriptor = file;
  } else {
    close(file);
  }
  return status;
}
