// Modules, which are shared libraries, and graphs of their kernels.
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin/standin.h"

enum { MAX_PARAMETER_BYTES = 4096, MAX_THREADS = 1024, REGISTERS = 32 };

// ---- Modules. Each has one function, so it stands for that too.

typedef struct LoadedModule {
  void *library;
  KernelEntry entry;
  const KernelFacts *facts;
  int shared_bytes;  // the most that a launch may ask for
  char path[PATH_MAX];
  struct LoadedModule *next;
} LoadedModule;

static LoadedModule *modules;

static int load_module(void **handle, const char *code) {
  if (standin_controls.refused_modules > 0) {
    standin_controls.refused_modules--;
    return DRIVER_ERROR_INVALID_IMAGE;
  }
  char target[32];
  snprintf(target, sizeof target, ".target sm_%d\n", pose.architecture);
  if (strncmp(code, CODE_LABEL, strlen(CODE_LABEL)) != 0) return DRIVER_ERROR_INVALID_IMAGE;
  if (pose.architecture == 53 && !strstr(code, target)) return DRIVER_ERROR_INVALID_PTX;  // fp16 needs that label
  const char *oldest = strstr(code, VERSION_LABEL);
  if (!oldest || strtol(oldest + strlen(VERSION_LABEL), NULL, 10) > pose.version) return DRIVER_ERROR_INVALID_IMAGE;
  LoadedModule *module = object_create(sizeof *module);
  if (!module) return DRIVER_ERROR_OUT_OF_MEMORY;
  code += strlen(CODE_LABEL);
  snprintf(module->path, sizeof module->path, "%.*s", (int)strcspn(code, "\n"), code);
  // Kernels link nothing, to link quickly, so the mathematical functions must be there for all.
  dlopen("libm.so.6", RTLD_NOW | RTLD_GLOBAL);
  module->library = dlopen(module->path, RTLD_NOW | RTLD_LOCAL);
  if (!module->library) {
    refuse("%s", dlerror());
    object_destroy(module);
    return DRIVER_ERROR_INVALID_IMAGE;
  }
  module->shared_bytes = 48 << 10;
  module->next = modules;
  *handle = modules = module;
  standin_controls.loaded_modules++;
  return DRIVER_SUCCESS;
}

static int find_function(void **function, LoadedModule *module, const char *name) {
  Machine **machine = dlsym(module->library, "machine");
  module->entry = (KernelEntry)dlsym(module->library, name);
  module->facts = dlsym(module->library, "facts");
  if (!machine || !module->entry || !module->facts) return refuse("%s has no kernel %s", module->path, name);
  *machine = &standin_machine;
  *function = module;
  return DRIVER_SUCCESS;
}

static int unload_module(LoadedModule *module) {
  const int result = streams_perform_all();
  LoadedModule **link = &modules;
  while (*link != module) link = &(*link)->next;
  *link = module->next;
  dlclose(module->library);
  object_destroy(module);
  return result;
}

void modules_unload_all(void) {
  while (modules) unload_module(modules);
}

static int get_attribute(int *value, int attribute, const LoadedModule *module) {
  switch (attribute) {
    case DRIVER_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = (int)module->facts->most_threads; break;
    case DRIVER_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = 0; break;
    case DRIVER_FUNC_ATTRIBUTE_NUM_REGS: *value = REGISTERS; break;
    default: return refuse("function attribute %d is unknown", attribute);
  }
  return DRIVER_SUCCESS;
}

static int set_attribute(LoadedModule *module, int attribute, int value) {
  if (attribute == DRIVER_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value <= 100) return DRIVER_SUCCESS;
  if (attribute != DRIVER_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > pose.opt_in_shared_bytes)
    return refuse("function attribute %d cannot be %d", attribute, value);
  module->shared_bytes = value;
  return DRIVER_SUCCESS;
}

int cuModuleLoadData(void **module, const void *code) { return IN_DRIVER(load_module(module, code)); }
int cuModuleUnload(void *module) { return IN_DRIVER(unload_module(module)); }
int cuModuleGetFunction(void **function, void *module, const char *name) {
  return IN_DRIVER(find_function(function, module, name));
}
int cuFuncGetAttribute(int *value, int attribute, void *function) {
  return IN_DRIVER(get_attribute(value, attribute, function));
}
int cuFuncSetAttribute(void *function, int attribute, int value) {
  return IN_DRIVER(set_attribute(function, attribute, value));
}

// ---- Graphs. An instance is its graph, which counts its handles.

typedef struct Edge {
  struct GraphNode *to;
  struct Edge *next;
} Edge;

typedef struct GraphNode {
  _Alignas(64) char arguments[MAX_PARAMETER_BYTES];
  Grid grid;
  Edge *edges;
  int predecessors, unfinished;
  double start;  // on the made-up clock
  struct GraphNode *later;
} GraphNode;

typedef struct KernelGraph {
  GraphNode *first, *last;
  int handles;
} KernelGraph;

static int set_kernel(GraphNode *node, const KernelNode *kernel) {
  const LoadedModule *module = kernel->function;
  const unsigned blocks = kernel->grid[0], threads = kernel->block[0];
  if (!blocks || blocks > INT_MAX || !threads || threads > module->facts->most_threads || threads > MAX_THREADS)
    return refuse("%s cannot have %u blocks of %u threads", module->path, blocks, threads);
  if (kernel->shared_bytes > (unsigned)module->shared_bytes || module->facts->argument_bytes > MAX_PARAMETER_BYTES)
    return refuse("%s has too much shared memory, or too many arguments", module->path);
  node->grid = (Grid){module->entry, node->arguments, blocks, threads, kernel->shared_bytes, module->path};
  memcpy(node->arguments, kernel->parameters[0], module->facts->argument_bytes);
  return DRIVER_SUCCESS;
}

static int add_kernel(void **handle, KernelGraph *graph, const KernelNode *kernel) {
  GraphNode *node = aligned_alloc(_Alignof(GraphNode), sizeof *node);
  if (!node) return DRIVER_ERROR_OUT_OF_MEMORY;
  const int result = set_kernel(memset(node, 0, sizeof *node), kernel);
  if (result != DRIVER_SUCCESS) return free(node), result;
  *(graph->last ? &graph->last->later : &graph->first) = node;
  *handle = graph->last = node;
  return DRIVER_SUCCESS;
}

static int add_edges(void *const *from, void *const *to, size_t count) {
  for (size_t i = 0; i < count; i++) {
    GraphNode *source = from[i], *target = to[i];
    for (const Edge *edge = source->edges; edge; edge = edge->next)
      if (edge->to == target) return refuse("an edge was added twice");
    Edge *edge = malloc(sizeof *edge);
    if (!edge) return DRIVER_ERROR_OUT_OF_MEMORY;
    *edge = (Edge){target, source->edges};
    source->edges = edge;
    target->predecessors++;
  }
  return DRIVER_SUCCESS;
}

static int release_graph(KernelGraph *graph) {
  if (--graph->handles) {
    standin_controls.live_objects--;
    return DRIVER_SUCCESS;
  }
  const int result = streams_perform_all();
  for (GraphNode *node = graph->first, *later; node; node = later) {
    for (Edge *edge = node->edges, *next; edge; edge = next) {
      next = edge->next;
      free(edge);
    }
    later = node->later;
    free(node);
  }
  object_destroy(graph);
  return result;
}

// The first node that is ready, or in reverse the last.
static GraphNode *next_node(const KernelGraph *graph) {
  GraphNode *found = NULL;
  for (GraphNode *node = graph->first; node && (!found || standin_controls.reverse); node = node->later)
    if (!node->unfinished) found = node;
  return found;
}

// A kernel takes 10 ms and a little for each thread, and any number run side by side.
static int perform_graph(const StreamWork *work) {
  const KernelGraph *graph = work->to;
  double last_end = 0;
  for (GraphNode *node = graph->first; node; node = node->later) {
    node->unfinished = node->predecessors;
    node->start = 0;
  }
  for (GraphNode *node; (node = next_node(graph));) {
    const int result = grid_run(&node->grid);
    if (result != DRIVER_SUCCESS) return result;
    const double end = node->start + 10 + 1e-3 * node->grid.blocks * node->grid.threads;
    node->unfinished = -1;
    for (const Edge *edge = node->edges; edge; edge = edge->next) {
      edge->to->unfinished--;
      if (edge->to->start < end) edge->to->start = end;
    }
    if (last_end < end) last_end = end;
  }
  stream_clock_advance(last_end);
  return DRIVER_SUCCESS;
}

static int create_graph(void **handle) {
  KernelGraph *graph = object_create(sizeof *graph);
  if (!graph) return DRIVER_ERROR_OUT_OF_MEMORY;
  graph->handles = 1;
  *handle = graph;
  return DRIVER_SUCCESS;
}

static int instantiate(void **instance, KernelGraph *graph) {
  if (!object_may_be_created()) return DRIVER_ERROR_OUT_OF_MEMORY;
  graph->handles++;
  *instance = graph;
  return DRIVER_SUCCESS;
}

static int launch(KernelGraph *graph, void *stream) {
  if (stream_is_capturing(stream)) return refuse("a graph was launched in a capture");
  standin_controls.graph_launches++;
  return stream_add(stream, (StreamWork){perform_graph, graph});
}

static int perform_kernel(const StreamWork *work) { return grid_run(&((const GraphNode *)work->to)->grid); }
static void discard_kernel(const StreamWork *work) { free(work->to); }

static int launch_kernel(const KernelNode *kernel, void *stream) {
  void *node = NULL;
  standin_controls.kernel_launches++;
  return add_kernel(&node, &(KernelGraph){0}, kernel)
             ?: stream_add(stream, (StreamWork){perform_kernel, node, .discard = discard_kernel});
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **parameters,
                   void **extra) {
  const KernelNode kernel = {function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters,
                             extra};
  return IN_DRIVER(launch_kernel(&kernel, stream));
}

static void discard_child(const StreamWork *work) { release_graph(work->to); }

// The only parents are captures. In place of a copy of the child, one holds a handle on it.
int cuGraphAddChildGraphNode(void **node, void *graph, void *const *after, size_t count, void *child) {
  *node = child;
  ((KernelGraph *)child)->handles++;
  standin_controls.live_objects++;
  return IN_DRIVER(after || count || !stream_is_capturing(graph)
                       ? refuse("%p is not a capture", graph)
                       : stream_add(graph, (StreamWork){perform_graph, child, .discard = discard_child}));
}

// Launches that were made before must keep the old arguments.
static int update_kernel(GraphNode *node, const KernelNode *kernel) {
  const int result = streams_perform_all();
  if (((const LoadedModule *)kernel->function)->entry != node->grid.entry)
    return refuse("a node was given another kernel");
  return set_kernel(node, kernel) ?: result;
}

int cuGraphExecKernelNodeSetParams(void *instance, void *node, const KernelNode *kernel) {
  (void)instance;
  return IN_DRIVER(update_kernel(node, kernel));
}

int cuGraphCreate(void **graph, unsigned flags) {
  return IN_DRIVER(flags ? refuse("a graph has flags") : create_graph(graph));
}
int cuGraphDestroy(void *graph) { return IN_DRIVER(release_graph(graph)); }
int cuGraphExecDestroy(void *instance) { return IN_DRIVER(release_graph(instance)); }
int cuGraphLaunch(void *instance, void *stream) { return IN_DRIVER(launch(instance, stream)); }

int cuGraphAddKernelNode(void **node, void *graph, void *const *after, size_t count, const KernelNode *kernel) {
  return IN_DRIVER(after || count ? refuse("edges must be added on their own") : add_kernel(node, graph, kernel));
}

int cuGraphAddDependencies(void *graph, void *const *from, void *const *to, size_t count) {
  (void)graph;
  return IN_DRIVER(add_edges(from, to, count));
}

int cuGraphAddDependencies_v2(void *graph, void *const *from, void *const *to, const EdgeData *data, size_t count) {
  (void)graph;
  return IN_DRIVER(data && data->type ? refuse("dependent launch needs sm_90") : add_edges(from, to, count));
}

int cuGraphInstantiateWithFlags(void **instance, void *graph, uint64_t flags) {
  return IN_DRIVER(flags ? refuse("an instance has flags") : instantiate(instance, graph));
}

int cuGraphInstantiate(void **instance, void *graph, void **culprit, char *log, size_t capacity) {
  if (culprit) *culprit = NULL;
  if (capacity) *log = '\0';
  return IN_DRIVER(instantiate(instance, graph));
}
