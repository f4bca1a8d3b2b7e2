// Keys, for finding nodes that have the same value.
#ifndef KILN_GRAPH_KEY_H
#define KILN_GRAPH_KEY_H

#include "base/bytes.h"
#include "graph/node.h"

// Appends all that tells the node from another that has the same inputs. A large constant is weights, which are the
// same only when they are the same memory.
void node_write_key(const Node *node, Writer *key);

#endif
