// HDF5 files: groups with text attributes, and datasets of numbers. A helper process does the parsing, and the elements
// are then read straight from the file.
#ifndef KILN_FORMATS_HDF5_H
#define KILN_FORMATS_HDF5_H

#include "base/bytes.h"
#include "graph/shape.h"

typedef struct Hdf5File Hdf5File;

typedef struct Hdf5Attribute {
  const char *name;
  const char **strings;  // none, unless it holds text
  size_t count;
} Hdf5Attribute;

typedef struct Hdf5Object {
  const char *path;  // with no leading slash, so the root's is empty. A backslash in a name reads as a slash
  size_t first_attribute, attribute_count;
  const Hdf5File *file;

  bool is_array;  // a dataset of numbers, which the rest describes
  kiln_type type;
  Shape shape;
  int descriptor;
  int64_t offset;
  const void *elements;  // in place of those two, for an array of another format that is in memory already
} Hdf5Object;

// Takes over the descriptor, even when it fails. `archive_bytes` is the size of the archive that it came from, or 0.
kiln_status hdf5_open(int descriptor, int64_t archive_bytes, Hdf5File **file);
void hdf5_close(Hdf5File *file);  // accepts NULL
// Makes the objects of `shard` part of `file`, which takes it over even when it fails. Only groups may be in both.
kiln_status hdf5_join(Hdf5File *file, Hdf5File *shard);

// These give NULL for what is absent, and accept a NULL object.
const Hdf5Object *hdf5_find(const Hdf5File *file, const char *format, ...) PRINTF_LIKE(2);
const Hdf5Object *hdf5_child(const Hdf5Object *group, const char *name);
const Hdf5Attribute *hdf5_attribute(const Hdf5Object *group, const char *name);
const char *hdf5_text(const Hdf5Object *group, const char *name);  // an attribute of one string

// Every object, in the file's order; NULL past the last. The first is the root.
const Hdf5Object *hdf5_object(const Hdf5File *file, size_t index);

// Reads an array's elements, as `type`.
kiln_status hdf5_read(const Hdf5Object *array, kiln_type type, void *elements);

#endif
