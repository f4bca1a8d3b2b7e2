// Unpacks an archive. Only regular files and their folders are ever made, so no name can lead out through a link.
#include "formats/unpacked_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/callbacks.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/library.h"
#include "formats/libarchive.h"
#include "formats/unpacking.h"

enum { BLOCK_BYTES = 1 << 16 };
static const int ending_signals[] = {SIGHUP, SIGTERM};

typedef struct Unpacker {
  UnpackedFolder *folder;
  const kiln_callbacks *callbacks;
  Libarchive libarchive;
  struct archive *archive;
  int descriptor;
  gzFile gzip;  // libarchive does not check a gzip stream against its checksum, so zlib unpacks that
  int64_t archive_bytes, names;
  uint64_t bytes, gzip_bytes;
  uint8_t block[BLOCK_BYTES], gzip_block[BLOCK_BYTES];
} Unpacker;

static kiln_status check_size(const Unpacker *unpacker) {
  const uint64_t most = unpacker->bytes > unpacker->gzip_bytes ? unpacker->bytes : unpacker->gzip_bytes;
  return check_unpacked_size("the archive", most, unpacker->archive_bytes, LIMIT_UNPACKED_BYTES);
}

static kiln_status fail_damaged(const Unpacker *unpacker) {
  TRY(check_size(unpacker));
  int gzip_status = Z_OK;
  if (unpacker->gzip) gzerror(unpacker->gzip, &gzip_status);
  const char *cause = gzip_status != Z_OK ? zError(gzip_status) : unpacker->libarchive.error_string(unpacker->archive);
  return fail(KILN_ERROR_FORMAT, "the archive is cut short or damaged (%.200s); copy or download it again",
              gzip_status == Z_BUF_ERROR ? "its gzip stream ends early"
              : cause                    ? cause
                                         : "it cannot be read");
}

static ssize_t read_gzip(struct archive *archive, void *source, const void **bytes) {
  Unpacker *unpacker = source;
  (void)archive;
  *bytes = unpacker->gzip_block;
  const int size = gzread(unpacker->gzip, unpacker->gzip_block, BLOCK_BYTES);
  int status;
  gzerror(unpacker->gzip, &status);
  unpacker->gzip_bytes += size > 0 ? (uint64_t)size : 0;
  return status == Z_OK && check_size(unpacker) == KILN_OK ? size : -1;
}

static kiln_status check_may_go_on(const Unpacker *unpacker) {
  sigset_t pending;
  sigpending(&pending);
  for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
    if (sigismember(&pending, ending_signals[i]) && !sigismember(&unpacker->folder->mask, ending_signals[i]))
      return fail(KILN_ERROR_CANCELLED, "stopped by a signal");
  TRY(check_size(unpacker));
  return report_progress(unpacker->callbacks, "unpack", lseek(unpacker->descriptor, 0, SEEK_CUR),
                         unpacker->archive_bytes);
}

static kiln_status fail_writing(const char *path) {
  return fail(KILN_ERROR_FILE, "cannot unpack to %s: %s; TMPDIR chooses another folder", path, strerror(errno));
}

// With no file, the entry is only read, so that it counts towards the limit.
static kiln_status copy_entry(Unpacker *unpacker, FILE *file, const char *path) {
  for (ssize_t size; (size = unpacker->libarchive.read_data(unpacker->archive, unpacker->block, BLOCK_BYTES)) != 0;) {
    if (size < 0) return fail_damaged(unpacker);
    unpacker->bytes += (uint64_t)size;
    TRY(check_may_go_on(unpacker));
    if (file && fwrite(unpacker->block, 1, (size_t)size, file) != (size_t)size) return fail_writing(path);
  }
  return KILN_OK;
}

// Of two entries with one name the later counts, as it does in tar.
static kiln_status write_entry(Unpacker *unpacker, const char *name) {
  UnpackedFolder *folder = unpacker->folder;
  char *path = arena_printf(&folder->arena, "%s/%s", folder->path, name);
  const char *parent = path ? arena_copy(&folder->arena, path, (size_t)(strrchr(path, '/') - path)) : NULL;
  if (!parent) return error_status();
  if (!file_is_folder(parent)) TRY(folder_create(parent));
  if (!file_exists(path)) TRY(LIST_PUSH(&folder->files, path));
  FILE *file = fopen(path, "wbe");
  if (!file) return fail_writing(path);
  const kiln_status status = copy_entry(unpacker, file, path);
  return fclose(file) == 0 || status != KILN_OK ? status : fail_writing(path);
}

static kiln_status unpack_entry(Unpacker *unpacker, struct archive_entry *entry) {
  const Libarchive *libarchive = &unpacker->libarchive;
  const char *name =
      libarchive->format(unpacker->archive) == ARCHIVE_FORMAT_RAW ? "model" : libarchive->entry_pathname(entry);
  if (!name || strlen(name) >= PATH_MAX / 2)
    return fail(KILN_ERROR_FORMAT, "the name of a file in the archive cannot be read");
  for (const char *part = name; part; part = strchr(part + (*part != 0), '/')) unpacker->names++;
  if (unpacker->names > LIMIT_ARCHIVE_NAMES)
    return fail(KILN_ERROR_LIMIT, "the archive is over the limit of %d names of files and folders",
                LIMIT_ARCHIVE_NAMES);
  if (libarchive->entry_is_encrypted(entry))
    return fail(KILN_ERROR_UNSUPPORTED, "%.200s in the archive is encrypted; unpack it, and give the model inside",
                name);
  if (!S_ISREG(libarchive->entry_filetype(entry)) || libarchive->entry_hardlink(entry))
    return copy_entry(unpacker, NULL, name);
  // As tar does, a path from the root is taken to count from the archive.
  name += strspn(name, "/");
  if (path_stays_inside(name)) return write_entry(unpacker, name);
  return fail(KILN_ERROR_FORMAT, "the archive has a file named %.200s, which would lie outside it", name);
}

static kiln_status open_archive(Unpacker *unpacker, FileKind kind) {
  const Libarchive *libarchive = &unpacker->libarchive;
  struct archive *archive = unpacker->archive = libarchive->read_new();
  if (!archive) return fail_memory();
  (kind == FILE_ZIP    ? libarchive->read_support_format_zip_seekable
   : kind == FILE_7ZIP ? libarchive->read_support_format_7zip
                       : libarchive->read_support_format_tar)(archive);
  if (kind == FILE_GZIP || kind == FILE_XZ) libarchive->read_support_format_raw(archive);
  // A warning means that it would run the program xz.
  if (kind == FILE_XZ && libarchive->read_support_filter_xz(archive) != ARCHIVE_OK)
    return fail(KILN_ERROR_UNSUPPORTED, "this libarchive cannot read xz; unpack the archive");
  if (kind == FILE_GZIP && !(unpacker->gzip = gzdopen(unpacker->descriptor, "rb"))) return fail_memory();
  const int status = unpacker->gzip ? libarchive->read_open(archive, unpacker, NULL, read_gzip, NULL)
                                    : libarchive->read_open_fd(archive, unpacker->descriptor, BLOCK_BYTES);
  return status == ARCHIVE_OK ? KILN_OK : fail_damaged(unpacker);
}

static kiln_status unpack_all(Unpacker *unpacker, FileKind kind) {
  TRY(open_archive(unpacker, kind));
  struct archive_entry *entry;
  for (int status; (status = unpacker->libarchive.read_next_header(unpacker->archive, &entry)) != ARCHIVE_EOF;)
    TRY(status == ARCHIVE_OK || status == ARCHIVE_WARN ? unpack_entry(unpacker, entry) : fail_damaged(unpacker));
  // The checksum comes after the padding that ends a tar archive.
  for (ssize_t size = 1; unpacker->gzip && size > 0;)
    if ((size = read_gzip(NULL, unpacker, &(const void *){NULL})) < 0) return fail_damaged(unpacker);
  return KILN_OK;
}

// libarchive gives names in the encoding of the thread's locale, which is ASCII in a program that has set none.
static kiln_status unpack_with_utf8_names(Unpacker *unpacker, FileKind kind) {
  const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0), before = uselocale(utf8);
  const kiln_status status = unpack_all(unpacker, kind);
  uselocale(before);
  if (utf8) freelocale(utf8);
  return status;
}

static kiln_status make_folder(UnpackedFolder *folder) {
  const char *parent = environment_setting("TMPDIR");
  char *path = arena_printf(&folder->arena, "%s/kiln-unpacked-XXXXXX", parent ? parent : P_tmpdir);
  if (!path) return error_status();
  return (folder->path = mkdtemp(path)) ? KILN_OK : fail_writing(parent ? parent : P_tmpdir);
}

kiln_status unpacked_folder_create(const char *archive, const kiln_callbacks *callbacks, UnpackedFolder *folder) {
  *folder = (UnpackedFolder){0};
  sigset_t held;
  sigemptyset(&held);
  for (size_t i = 0; i < COUNT_OF(ending_signals); i++) sigaddset(&held, ending_signals[i]);
  pthread_sigmask(SIG_BLOCK, &held, &folder->mask);
  Unpacker *unpacker = ARENA_NEW(&folder->arena, Unpacker, 1);
  size_t size;
  TRY(unpacker ? libarchive_load(&unpacker->libarchive) : error_status());
  TRY(make_folder(folder));
  TRY(file_open(archive, &unpacker->descriptor, &size));
  unpacker->folder = folder;
  unpacker->callbacks = callbacks;
  unpacker->archive_bytes = (int64_t)size;
  const kiln_status status = unpack_with_utf8_names(unpacker, file_kind(archive));
  if (unpacker->archive) unpacker->libarchive.read_free(unpacker->archive);
  if (unpacker->gzip)
    gzclose(unpacker->gzip);
  else
    close(unpacker->descriptor);
  return status;
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *place) {
  (void)about, (void)kind, (void)place;
  remove(path);
  return 0;
}

void unpacked_folder_remove(UnpackedFolder *folder) {
  enum { MOST_OPEN_FOLDERS = 16 };
  if (folder->path) nftw(folder->path, remove_one, MOST_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
  free(folder->files.items);
  arena_free(&folder->arena);
  pthread_sigmask(SIG_SETMASK, &folder->mask, NULL);
}
