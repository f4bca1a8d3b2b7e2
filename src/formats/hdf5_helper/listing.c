// Walks a file's groups and their attributes, and writes the records.
#include "formats/hdf5_helper/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/limits.h"
#include "formats/hdf5_helper/confinement.h"

void listing_add_string(Listing *listing, const char *string, size_t length) {
  write_u32(&listing->records, (uint32_t)length);
  write_bytes(&listing->records, string, length);
  write_space(&listing->records, 1);
}

void listing_begin_record(Listing *listing, Hdf5Record kind, const char *string) {
  write_u32(&listing->records, kind);
  listing_add_string(listing, string, strlen(string));
}

kiln_status listing_output(const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t written = write(STDOUT_FILENO, (const char *)data + done, bytes - done);
    if (written < 0) return fail(KILN_ERROR_MEMORY, "cannot hand over its data: %s", strerror(errno));
    done += (size_t)written;
  }
  return KILN_OK;
}

static herr_t record_cause(unsigned position, const H5E_error2_t *error, void *unused) {
  (void)unused;
  if (position == 0 && error->desc) error_record(KILN_ERROR_FORMAT, "%s", error->desc);
  return 0;
}

kiln_status fail_damaged(const char *what) {
  error_record(KILN_ERROR_FORMAT, "it makes no sense");
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, record_cause, NULL);
  const char *cause = kiln_error_message();
  if (strstr(cause, "truncated"))
    return fail(KILN_ERROR_FORMAT, "the HDF5 file is cut short (%s); copy or download it again", cause);
  if (strstr(cause, "allocat"))
    return fail(
        KILN_ERROR_LIMIT,
        "to read %s, libhdf5 needs more memory than is free, or than its limit of %d MiB and %d times the file's size",
        what, LIMIT_HDF5_MEMORY_BYTES >> 20, LIMIT_HDF5_MEMORY_RATIO);
  return fail(KILN_ERROR_FORMAT, "the HDF5 file is damaged: cannot read %s (%s); copy or download it again", what,
              cause);
}

// Many names and attributes can share the same bytes of a file, so its size does not limit theirs.
static kiln_status check_text(const Listing *listing) {
  if (listing->records.size + listing->paths.size > LIMIT_HDF5_TEXT_BYTES)
    return fail(KILN_ERROR_LIMIT, "its names and attributes are over the limit of %d MiB", LIMIT_HDF5_TEXT_BYTES >> 20);
  TRY(writer_status(&listing->paths));
  return writer_status(&listing->records);
}

static kiln_status list_strings(Listing *listing, hid_t attribute, hid_t type, size_t count) {
  const bool variable = H5Tis_variable_str(type) > 0;
  const size_t size = variable ? sizeof(char *) : H5Tget_size(type);
  char *items = heap_array(count, size);
  if (!items) return error_status();
  const bool read = H5Aread(attribute, type, items) >= 0;
  for (size_t i = 0; i < count && read && check_text(listing) == KILN_OK; i++) {
    char *string = items + i * size;
    if (variable) memcpy(&string, items + i * size, size);
    listing_add_string(listing, string, !string ? 0 : strnlen(string, variable ? UINT32_MAX : size));
    if (variable) H5free_memory(string);
  }
  free(items);
  return read ? KILN_OK : fail_damaged("an attribute");
}

// An attribute that holds no text, as an empty list of names does, is listed with no strings.
static kiln_status list_attribute(Listing *listing, hid_t group, const char *name) {
  const hid_t attribute = H5Aopen(group, name, H5P_DEFAULT);
  if (attribute < 0) return fail_damaged(name);
  const hid_t type = H5Aget_type(attribute), space = H5Aget_space(attribute);
  const hssize_t count = H5Tget_class(type) == H5T_STRING ? H5Sget_simple_extent_npoints(space) : 0;
  if (count < 0 || count > LIMIT_HDF5_TEXT_BYTES) return fail_damaged(name);
  listing_begin_record(listing, HDF5_RECORD_ATTRIBUTE, name);
  write_u32(&listing->records, (uint32_t)count);
  if (count) TRY(list_strings(listing, attribute, type, (size_t)count));
  H5Sclose(space);
  H5Tclose(type);
  H5Aclose(attribute);
  return check_text(listing);
}

// A visitor ends HDF5's iteration with a positive value, so a status passes through as it is.
static herr_t visit_attribute(hid_t group, const char *name, const H5A_info_t *about, void *listing) {
  (void)about;
  return (herr_t)list_attribute(listing, group, name);
}

static kiln_status status_of_walk(herr_t result, const char *what) {
  return result < 0 ? fail_damaged(what) : (kiln_status)result;
}

static kiln_status list_group(Listing *listing, hid_t group, const char *path) {
  listing_begin_record(listing, HDF5_RECORD_GROUP, path);
  return status_of_walk(H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, visit_attribute, listing),
                        "the attributes of a group");
}

static kiln_status note_link(Listing *listing, const char *path, H5L_type_t type) {
  if (++listing->object_count > LIMIT_HDF5_OBJECTS)
    return fail(KILN_ERROR_LIMIT, "it is over the limit of %d groups and datasets", LIMIT_HDF5_OBJECTS);
  if (type == H5L_TYPE_SOFT) return KILN_OK;  // its target is listed under its own name
  if (type != H5L_TYPE_HARD)
    return fail(KILN_ERROR_UNSUPPORTED, "%s is an external link, and Kiln reads no other file on a model's say-so",
                path);
  int depth = 0;
  for (const char *c = path; *c; c++) depth += *c == '/' || *c == '\\';
  if (depth >= LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "its groups are over the nesting limit of %d", LIMIT_NESTING);
  write_bytes(&listing->paths, path, strlen(path) + 1);
  return check_text(listing);
}

static herr_t visit_link(hid_t root, const char *path, const H5L_info_t *link, void *listing) {
  (void)root;
  return (herr_t)note_link(listing, path, link->type);
}

static kiln_status list_object(Listing *listing, hid_t root, const char *path) {
  const hid_t object = H5Oopen(root, path, H5P_DEFAULT);
  if (object < 0) return fail_damaged(path);
  if (H5Iget_type(object) == H5I_GROUP) TRY(list_group(listing, object, path));
  if (H5Iget_type(object) == H5I_DATASET) TRY(list_dataset(listing, object, path));
  H5Oclose(object);
  return check_text(listing);
}

// Each stage costs more than the one before, and starts only once that has found the file within the limits.
kiln_status list_file(Listing *listing, hid_t file) {
  const hid_t root = H5Gopen2(file, "/", H5P_DEFAULT);
  if (root < 0) return fail_damaged("its root");
  TRY(status_of_walk(H5Lvisit(root, H5_INDEX_NAME, H5_ITER_NATIVE, visit_link, listing), "its groups"));
  TRY(list_group(listing, root, ""));
  const char *paths = writer_text(&listing->paths);
  for (const char *path = paths; path < paths + listing->paths.size; path += strlen(path) + 1)
    TRY(list_object(listing, root, path));
  allow_time_to_unpack((int64_t)listing->unpacked_bytes);
  for (size_t i = 0; i < listing->packed.count; i++) TRY(unpack_dataset(root, &listing->packed.items[i]));
  return KILN_OK;
}
