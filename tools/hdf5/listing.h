// The listing that the helper builds up, as formats/hdf5_listing.h describes it.
#ifndef KILN_TOOLS_HDF5_LISTING_H
#define KILN_TOOLS_HDF5_LISTING_H

#include <hdf5.h>

#include "base/bytes.h"
#include "formats/hdf5_listing.h"

typedef struct Listing {
  Writer records;
  uint64_t output_bytes;  // written so far
  uint64_t output_limit;
  size_t object_count;
} Listing;

// After a failure the program ends, so these leave HDF5's handles open then.
kiln_status list_file(Listing *listing, hid_t file);
kiln_status list_dataset(Listing *listing, hid_t dataset, const char *path);

void listing_add_string(Listing *listing, const char *string, size_t length);
void listing_begin_record(Listing *listing, Hdf5Record kind, const char *string);
kiln_status listing_output(Listing *listing, const void *data, size_t bytes);
// Fails with the innermost cause on HDF5's error stack.
kiln_status fail_damaged(const char *what);

#endif
