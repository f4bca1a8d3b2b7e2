// Compiles a program's distinct kernels in parallel, and loads each once.
#include <stdlib.h>

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/runtime/program.h"
#include "base/parallel.h"

typedef struct Module {
  const Kernel *kernel;  // the first that uses it
  uint64_t key;
  Span code;
  Function function;
} Module;

typedef struct Loader {
  CudaProgram *program;
  Store *store;
  Table by_identity;
} Loader;

// A function is checked and set up for one size of block, so that is part of its identity.
static const Function *function_for(Loader *loader, const Kernel *kernel) {
  CudaProgram *program = loader->program;
  const uint64_t identity[] = {code_key(&program->device.target, kernel), (uint64_t)kernel->threads,
                               (uint64_t)kernel->shared_bytes};
  Module *module = table_find(&loader->by_identity, identity, sizeof identity);
  if (module) return &module->function;
  module = ARENA_NEW(&program->arena, Module, 1);
  if (!module || LIST_PUSH(&program->modules, module) != KILN_OK) return NULL;
  *module = (Module){kernel, identity[0]};
  return table_store(&loader->by_identity, identity, sizeof identity, module) == KILN_OK ? &module->function : NULL;
}

static kiln_status assign_functions(Loader *loader) {
  CudaProgram *program = loader->program;
  for (int32_t i = 0; i < program->variant_count; i++) {
    Variant *variant = &program->variants[i];
    variant->functions = ARENA_NEW(&program->arena, const Function *, variant->kernels.count);
    if (!variant->functions) return error_status();
    for (size_t j = 0; j < variant->kernels.count; j++) {
      variant->functions[j] = function_for(loader, &variant->kernels.items[j]);
      if (!variant->functions[j]) return error_status();
    }
  }
  if (program->frame.blocks) {
    program->frame_function = function_for(loader, &program->frame);
    if (!program->frame_function) return error_status();
  }
  program->transfer_function = function_for(loader, &program->transfer);
  return program->transfer_function ? KILN_OK : error_status();
}

static kiln_status compile_module(void *user, size_t index) {
  const Loader *loader = user;
  Module *module = loader->program->modules.items[index];
  return compile_kernel(&loader->program->device.target, loader->store, module->kernel, &module->code);
}

// On an H100, driver 580 keeps 2.5 KB for good whenever it loads a kernel with a system-wide fence, as the transfer
// has.
static kiln_status load_code(const CudaProgram *program, Module *module) {
  if (module->kernel != &program->transfer)
    return function_load(&program->device, module->kernel, module->code, &module->function);
  return function_load_once(&program->device, module->kernel, module->code, module->key, &module->function);
}

static kiln_status load_module(const Loader *loader, Module *module) {
  const kiln_status status = load_code(loader->program, module);
  if (status != KILN_ERROR_UNSUPPORTED) return status;
  // The plan or the cache may come from a machine with a newer driver.
  if (compile_kernel_afresh(&loader->program->device.target, loader->store, module->kernel, &module->code) != KILN_OK)
    return error_context("the driver refuses the stored code");
  return load_code(loader->program, module);
}

kiln_status program_load_modules(CudaProgram *program, Store *store, const kiln_callbacks *callbacks) {
  Loader loader = {program, store};
  const kiln_status status = assign_functions(&loader);
  table_free(&loader.by_identity);
  TRY(status);
  TRY(run_in_parallel(&(ParallelWork){compile_module, &loader, program->modules.count, callbacks, "compiling"}));
  for (size_t i = 0; i < program->modules.count; i++) {
    Module *module = program->modules.items[i];
    TRY(load_module(&loader, module));
    store_keep(store, module->key);
    program->base.restored &= store_was_saved(store, module->key);
  }
  return KILN_OK;
}

void program_unload_modules(CudaProgram *program) {
  for (size_t i = 0; i < program->modules.count; i++) function_unload(&program->modules.items[i]->function);
  free(program->modules.items);
}
