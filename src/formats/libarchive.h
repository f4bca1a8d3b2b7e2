// The part of libarchive that Kiln uses. It is loaded when the first archive comes, because it brings an XML parser and
// 30 MB of Unicode tables with it, which every other start and every wheel would pay for.
#ifndef KILN_FORMATS_LIBARCHIVE_H
#define KILN_FORMATS_LIBARCHIVE_H

#include <sys/types.h>

#include "base/error.h"

struct archive;
struct archive_entry;

enum { ARCHIVE_OK = 0, ARCHIVE_EOF = 1, ARCHIVE_WARN = -20, ARCHIVE_FORMAT_RAW = 0x90000 };

typedef ssize_t (*ArchiveRead)(struct archive *archive, void *source, const void **bytes);

// X(result, name without "archive_", parameters)
#define LIBARCHIVE_FUNCTIONS(X)                                              \
  X(struct archive *, read_new, (void))                                      \
  X(int, read_free, (struct archive *))                                      \
  X(int, read_support_filter_xz, (struct archive *))                         \
  X(int, read_support_format_tar, (struct archive *))                        \
  X(int, read_support_format_zip_seekable, (struct archive *))               \
  X(int, read_support_format_7zip, (struct archive *))                       \
  X(int, read_support_format_raw, (struct archive *))                        \
  X(int, read_open_fd, (struct archive *, int, size_t))                      \
  X(int, read_open, (struct archive *, void *, void *, ArchiveRead, void *)) \
  X(int, read_next_header, (struct archive *, struct archive_entry **))      \
  X(ssize_t, read_data, (struct archive *, void *, size_t))                  \
  X(int, format, (struct archive *))                                         \
  X(const char *, error_string, (struct archive *))                          \
  X(const char *, entry_pathname, (struct archive_entry *))                  \
  X(const char *, entry_hardlink, (struct archive_entry *))                  \
  X(mode_t, entry_filetype, (struct archive_entry *))                        \
  X(int, entry_is_encrypted, (struct archive_entry *))

typedef struct Libarchive {
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration
#define LIBARCHIVE_POINTER(result, name, parameters) result(*name) parameters;
  LIBARCHIVE_FUNCTIONS(LIBARCHIVE_POINTER)
#undef LIBARCHIVE_POINTER
} Libarchive;

kiln_status libarchive_load(Libarchive *functions);

#endif
