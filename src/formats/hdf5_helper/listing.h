// The listing that the helper builds up, as formats/hdf5_listing.h describes it.
#ifndef KILN_FORMATS_HDF5_HELPER_LISTING_H
#define KILN_FORMATS_HDF5_HELPER_LISTING_H

#include <hdf5.h>

#include "base/arena.h"
#include "base/bytes.h"
#include "formats/hdf5_listing.h"

// A dataset whose elements the helper has to write out.
typedef struct Packed {
  const char *path;
  hid_t wanted;  // the type to read it as
  size_t bytes;
} Packed;

typedef struct Listing {
  int64_t packed_bytes;  // of the file as the user gave it
  Writer records;
  Writer paths;  // of the objects, each with a zero after it
  size_t object_count;
  LIST(Packed) packed;
  uint64_t unpacked_bytes;
} Listing;

// After a failure the program ends, so these leave HDF5's handles open then.
kiln_status list_file(Listing *listing, hid_t file);
kiln_status list_dataset(Listing *listing, hid_t dataset, const char *path);
kiln_status unpack_dataset(hid_t root, const Packed *packed);

void listing_add_string(Listing *listing, const char *string, size_t length);
void listing_begin_record(Listing *listing, Hdf5Record kind, const char *string);
kiln_status listing_output(const void *data, size_t bytes);
// Fails with the innermost cause on HDF5's error stack.
kiln_status fail_damaged(const char *what);

#endif
