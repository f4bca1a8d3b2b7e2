// Writers of other programs' formats. Each may rewrite the graph, which keeps its results.
#ifndef KILN_EXPORT_EXPORT_H
#define KILN_EXPORT_EXPORT_H

#include "graph/graph.h"

// Each also renames the graph's ports where the format cannot hold their names.
// With a `calibration_cache`, the INT8 scales go there and not into the file.
kiln_status export_onnx(Graph *graph, int opset, Writer *file, Writer *calibration_cache);
kiln_status export_graphdef(Graph *graph, Writer *file);

// For a graph that export_onnx has written: the oldest TensorRT whose parser has all that the file uses, as 85 for 8.5,
// or 0 if 7.1 has. `reasons` gets a list of the features.
int export_oldest_tensorrt(const Graph *graph, int opset, Writer *reasons);

#endif
