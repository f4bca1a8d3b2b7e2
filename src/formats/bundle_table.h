// The LevelDB table in which a tensor bundle keeps its index, and the checksum that both use.
#ifndef KILN_FORMATS_BUNDLE_TABLE_H
#define KILN_FORMATS_BUNDLE_TABLE_H

#include "base/bytes.h"
#include "base/hash.h"

// CRC-32C, masked as LevelDB stores it.
uint32_t bundle_checksum(Span bytes);

typedef struct BundleEntry {
  Span value;  // in the table's content, or in the arena
  bool was_read;
} BundleEntry;

// Stores a `BundleEntry *` for each key.
kiln_status bundle_read_table(Span content, Arena *arena, Table *entries);

#endif
