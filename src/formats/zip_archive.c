// Reads entries of zip archives.
#include "formats/zip_archive.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include "base/file.h"
#include "formats/unpacking.h"

typedef kiln_status (*Sink)(void *target, const uint8_t *data, size_t size);

kiln_status archive_open(const char *path, Archive **archive, int64_t *bytes) {
  int descriptor;
  size_t size;
  TRY(file_open(path, &descriptor, &size));
  *bytes = (int64_t)size;
  FILE *file = fdopen(descriptor, "rb");
  if (!file) {
    close(descriptor);
    return fail_memory();
  }
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source = zip_source_filep_create(file, 0, -1, &error);
  if (!source) fclose(file);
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

static bool is_named(const char *path, const char *name) {
  const size_t length = strlen(path), wanted = strlen(name);
  return length >= wanted && strcmp(path + length - wanted, name) == 0 &&
         (length == wanted || path[length - wanted - 1] == '/');
}

// The outermost one, since a model's assets may have files of the same names as its own. Negative if there is none.
static zip_int64_t find_entry(Archive *archive, const char *name) {
  zip_int64_t found = -1;
  size_t shortest = SIZE_MAX;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
    const char *path = zip_get_name(archive, (zip_uint64_t)i, ZIP_FL_ENC_RAW);
    // Of two with one path the later counts, as it does in Python.
    if (!path || !is_named(path, name) || strlen(path) > shortest) continue;
    found = i;
    shortest = strlen(path);
  }
  return found;
}

int64_t archive_entry_count(Archive *archive) { return zip_get_num_entries(archive, 0); }

bool archive_has(Archive *archive, const char *name) { return find_entry(archive, name) >= 0; }

static kiln_status fail_entry(const char *name, const char *cause) {
  return fail(KILN_ERROR_FORMAT, "cannot read %s in the zip archive (%s); copy or download it again", name, cause);
}

kiln_status archive_fail_to_open(Archive *archive, const char *name) {
  switch (zip_error_code_zip(zip_get_error(archive))) {
    case ZIP_ER_COMPNOTSUPP:
      return fail(KILN_ERROR_UNSUPPORTED,
                  "%s in the zip archive is compressed by a method that libzip lacks here, such as LZMA; unpack the "
                  "archive, and zip it again with deflate or with no compression",
                  name);
    case ZIP_ER_NOPASSWD:
    case ZIP_ER_ENCRNOTSUPP:
      return fail(KILN_ERROR_UNSUPPORTED, "%s in the zip archive is encrypted; zip it again without a password", name);
    default: return fail_entry(name, zip_strerror(archive));
  }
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

static kiln_status describe_entry(Archive *archive, const char *name, zip_stat_t *about) {
  const zip_int64_t index = find_entry(archive, name);
  if (index >= 0 && zip_stat_index(archive, (zip_uint64_t)index, 0, about) == 0) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, "the zip archive has no %s", name);
}

static kiln_status read_entry(Archive *archive, const char *name, const zip_stat_t *about, Sink sink, void *target) {
  zip_file_t *entry = zip_fopen_index(archive, about->index, 0);
  if (!entry) return archive_fail_to_open(archive, name);
  const kiln_status status = pour(entry, name, about->size, sink, target);
  zip_fclose(entry);
  return status;
}

static kiln_status to_writer(void *writer, const uint8_t *data, size_t size) {
  write_bytes(writer, data, size);
  return writer_status(writer);
}

kiln_status archive_read(Archive *archive, const char *name, int64_t limit, Writer *content) {
  zip_stat_t about;
  TRY(describe_entry(archive, name, &about));
  if (about.size > (uint64_t)limit)
    return fail(KILN_ERROR_LIMIT, "%s in the zip archive is over the limit of %d MiB", name, (int)(limit >> 20));
  return read_entry(archive, name, &about, to_writer, content);
}

// A file in memory takes a write whole, unless memory runs out.
static kiln_status to_descriptor(void *descriptor, const uint8_t *data, size_t size) {
  return write(*(int *)descriptor, data, size) == (ssize_t)size ? KILN_OK : fail_memory();
}

kiln_status archive_unpack(Archive *archive, const char *name, int64_t archive_bytes, int *descriptor) {
  zip_stat_t about;
  TRY(describe_entry(archive, name, &about));
  TRY(check_unpacked_size(name, about.size, archive_bytes, LIMIT_UNPACKED_BYTES));
  int file = memfd_create(name, MFD_CLOEXEC);
  if (file < 0) return fail(KILN_ERROR_FILE, "cannot create a file in memory: %s", strerror(errno));
  const kiln_status status = read_entry(archive, name, &about, to_descriptor, &file);
  if (status == KILN_OK) {
    *descriptor = file;
  } else {
    close(file);
  }
  return status;
}
