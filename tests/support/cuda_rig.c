// The rig of the CUDA backend's tests.
#include "support/cuda_rig.h"

#include "passes/passes.h"
#include "support/layers.h"

static Graph *finish(Graph *graph, kiln_status status) {
  if (status == KILN_OK && graph_tidy(graph) == KILN_OK && passes_optimise(graph, KILN_PRECISION_FP32) == KILN_OK)
    return graph;
  graph_free(graph);
  return NULL;
}

Graph *branching_graph(void) {
  Maker maker = {graph_create(), {1}};
  Graph *graph = maker.graph;
  if (!graph) return NULL;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 4, 4, 8)), *branches[3];
  for (int i = 0; i < 3; i++) {
    branches[i] = op_relu(graph, make_conv(&maker, x, 2 + i, 1, 8));
    if (i) branches[i] = make_conv(&maker, branches[i], 3, 1, 8);
  }
  Node *y = make_conv(&maker, op_concat(graph, branches, 3, -1), 3, 2, 5);
  kiln_status status = graph_add_output(graph, "y", y);
  if (status == KILN_OK) status = graph_add_output(graph, "shares", op_softmax(graph, y, 1 << 3, false));
  return finish(graph, status);
}

Graph *dense_graph(void) {
  Maker maker = {graph_create(), {1}};
  if (!maker.graph) return NULL;
  Node *x = graph_add_input(maker.graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 8));
  return finish(maker.graph, graph_add_output(maker.graph, "y", make_dense(&maker, x, 4)));
}

Graph *wide_graph(int64_t width) {
  Graph *graph = graph_create();
  if (!graph) return NULL;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, width));
  return finish(graph, graph_add_output(graph, "y", op_multiply(graph, x, x)));
}

kiln_status rig_open(CompileRequest request, Rig *rig) {
  Program *program;
  *rig = (Rig){0};
  if (!request.graph) return error_status();
  TRY(cuda_backend.compile(&request, &program));
  rig->program = (CudaProgram *)program;
  const kiln_status status = cuda_backend.open(program, &rig->executor);
  if (status != KILN_OK) rig_close(rig);
  return status;
}

void rig_close(Rig *rig) {
  if (rig->executor) cuda_backend.close(rig->executor);
  if (rig->program) cuda_backend.release(&rig->program->base);
  *rig = (Rig){0};
}

kiln_status rig_check(const Rig *rig, int32_t count) {
  static _Thread_local uint64_t seed;  // new inputs each time, so that a stale result cannot pass
  Samples samples;
  kiln_status status = samples_create(rig->program->graph, count, ++seed, &samples);
  if (status == KILN_OK) status = samples_check(&samples, &cuda_backend, rig->executor, RIG_TOLERANCE);
  samples_free(&samples);
  return status;
}

kiln_status rig_try(CompileRequest request) {
  Rig rig;
  TRY(rig_open(request, &rig));
  const kiln_status status = rig_check(&rig, 1);
  rig_close(&rig);
  return status;
}
