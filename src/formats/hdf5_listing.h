// What the kiln-hdf5 helper and its parent agree on.
//
// The helper reads an HDF5 file from its standard input, and writes to its standard output, which is a file too: first
// the elements of any dataset that does not lie in the input as a plain array, then the records, then a trailer.
// Its arguments are --list and the size of the file as the user gave it, which may have been an archive.
// Both programs come from one build and run on one machine, so structs travel as they are.
#ifndef KILN_FORMATS_HDF5_LISTING_H
#define KILN_FORMATS_HDF5_LISTING_H

#include <kiln/kiln.h>

#define HDF5_HELPER_NAME "kiln-hdf5"
#define HDF5_LISTING_MAGIC UINT64_C(0x3230356466686b)  // changes with the layout

// A record is its kind as a u32, then a string (a u32 length, the bytes, and a zero), then what is noted here.
typedef enum Hdf5Record {
  HDF5_RECORD_GROUP,      // the string is its path; the root comes first, and its path is empty
  HDF5_RECORD_DATASET,    // the string is its path, and an Hdf5Array follows
  HDF5_RECORD_ATTRIBUTE,  // of the last group. The string is its name; a u32 count and as many strings follow
  HDF5_RECORD_FAILURE     // the string is the cause, and a u32 kiln_status follows; no other record is written
} Hdf5Record;

typedef enum Hdf5Place {
  HDF5_NOWHERE,  // the dataset does not hold numbers
  HDF5_IN_INPUT,
  HDF5_IN_OUTPUT
} Hdf5Place;

typedef struct Hdf5Array {
  uint32_t place, type;  // an Hdf5Place and a kiln_type
  uint64_t offset;
  uint64_t rank, dims[KILN_MAX_RANK];
} Hdf5Array;

typedef struct Hdf5Trailer {
  uint64_t record_bytes, magic;
} Hdf5Trailer;

#endif
