// A UFF file is a TensorFlow graph re-encoded, with the same names, layouts and weights. So it is translated back into
// a GraphDef, node by node, and the TensorFlow importer does the rest.
#ifndef KILN_IMPORT_UFF_TRANSLATION_H
#define KILN_IMPORT_UFF_TRANSLATION_H

#include "base/hash.h"
#include "formats/protobuf.h"

// clang-format off
enum { UFF_FILE_VERSION = 1, UFF_FILE_GRAPH = 4, UFF_FILE_DATA = 5 };
enum { UFF_GRAPH_NODE = 2 };
enum { UFF_NODE_ID = 1, UFF_NODE_INPUT, UFF_NODE_OPERATION, UFF_NODE_FIELD };
// Each list is a message whose one field repeats.
enum { UFF_STRING = 1, UFF_STRINGS, UFF_REAL, UFF_REALS, UFF_BOOL, UFF_BOOLS, UFF_INTEGER, UFF_INTEGERS, UFF_BYTES,
       UFF_REFERENCE = 100, UFF_TYPE, UFF_TYPES, UFF_ORDERS, UFF_ORDERS_LIST, UFF_ITEM = 1 };
// clang-format on

typedef struct UffTranslation {
  Table nodes, data;                           // of Span: each node by its id, and the values that fields refer to
  size_t referred_bytes, most_referred_bytes;  // counting a value again for each field that refers to it
  Writer graph_def;
  Arena arena;

  // The node in hand.
  Span node;
  const char *id;
  const char **inputs;
  int input_count;
} UffTranslation;

// Appends the nodes that stand for the one in hand, of which the last has its id.
kiln_status uff_translate_node(UffTranslation *translation);

#endif
