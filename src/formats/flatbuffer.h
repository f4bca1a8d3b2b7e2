// FlatBuffers, read in place. Every offset is checked as it is followed.
//
// Nothing here records an error. What lies outside the file reads as absent and sets `damaged`, so lookups chain, and a
// series of them needs one check at its end. Offsets may share their targets, so a small file can describe a great
// deal: whoever walks one must bound the work.
#ifndef KILN_FORMATS_FLATBUFFER_H
#define KILN_FORMATS_FLATBUFFER_H

#include "base/bytes.h"

typedef struct FlatFile {
  Span bytes;
  bool damaged;
} FlatFile;

// An absent table has no fields, so each of them reads as its default.
typedef struct FlatTable {
  FlatFile *file;
  size_t at;
  Span fields;  // the offset of each from `at`, in 16 bits
  bool is_present;
} FlatTable;

// An absent vector is empty. Its elements need not be aligned.
typedef struct FlatVector {
  FlatFile *file;
  const uint8_t *data;
  size_t count;
  kiln_type type;
} FlatVector;

FlatTable flat_root(FlatFile *file);

// A field is named by its place in the schema, from 0. A union takes two places: its type and then its table.
int64_t flat_integer(FlatTable table, int field, kiln_type type, int64_t otherwise);
bool flat_flag(FlatTable table, int field, bool otherwise);
float flat_float(FlatTable table, int field);  // 0 when absent
FlatTable flat_table(FlatTable table, int field);
Span flat_bytes(FlatTable table, int field);  // a string, or a vector of bytes
FlatVector flat_numbers(FlatTable table, int field, kiln_type type);
FlatVector flat_tables(FlatTable table, int field);

// An index past the end counts as damage, since indices come from the file too.
int64_t flat_integer_at(FlatVector numbers, size_t index);
float flat_float_at(FlatVector floats, size_t index);
FlatTable flat_table_at(FlatVector tables, size_t index);

#endif
