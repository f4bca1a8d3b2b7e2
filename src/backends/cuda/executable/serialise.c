// An executable in bytes. One function for each struct both writes and reads it, so the two cannot disagree.
//
// The bytes start with a magic number and a hash of the backend's source. The hash is the version: it changes with the
// layout of these bytes, and with all that kernels and the runtime agree on, without anyone having to remember it.
#include <string.h>

#include "backends/cuda/executable/executable.h"
#include "backends/cuda/kernels/embedded.h"

static const char magic[8] = "KILNCUDA";

// It writes if it has a writer, and then changes nothing that it is given.
typedef struct Codec {
  Writer *writer;
  Reader reader;
  const uint8_t *start;  // of what is read
  Arena *arena;
  bool out_of_memory;
} Codec;

// For numbers, and structs of numbers that have no padding.
static void code_raw(Codec *codec, void *data, size_t size) {
  if (codec->writer) {
    write_bytes(codec->writer, data, size);
    return;
  }
  const Span stored = read_span(&codec->reader, size);
  if (stored.size) memcpy(data, stored.data, size);
}
#define CODE(codec, value) code_raw((codec), &(value), sizeof(value))

static void code_bool(Codec *codec, bool *value) {
  uint8_t byte = *value;
  CODE(codec, byte);
  if (!codec->writer) *value = byte;
}

// The bytes are aligned, and followed by a zero, so that the driver can load code where it lies.
static void code_span(Codec *codec, Span *span, size_t alignment) {
  uint64_t size = span->size;
  CODE(codec, size);
  if (codec->writer) {
    write_padding(codec->writer, alignment);
    write_bytes(codec->writer, span->data, span->size);
    write_space(codec->writer, 1);
    return;
  }
  read_span(&codec->reader, -(size_t)(codec->reader.rest.data - codec->start) % alignment);
  *span = read_span(&codec->reader, size);
  codec->reader.failed |= read_u8(&codec->reader) != 0;
}

static void code_text(Codec *codec, const char **text) {
  Span span = {(const uint8_t *)*text, *text ? strlen(*text) : 0};
  code_span(codec, &span, 1);
  if (!codec->writer) *text = (const char *)span.data;
}

// Codes the count, and when reading sets the pointer at `items` to a new array. Every item takes a byte at least.
static void code_array(Codec *codec, void *items, int32_t *count, size_t size) {
  CODE(codec, *count);
  if (codec->writer) return;
  codec->reader.failed |= (size_t)*count > codec->reader.rest.size;
  void *array = codec->reader.failed ? NULL : arena_array(codec->arena, (size_t)*count, size);
  codec->out_of_memory |= !array && !codec->reader.failed;
  if (!array) *count = 0;
  memcpy(items, &array, sizeof array);
}

#define CODE_ARRAY(codec, items, count, code_item)                         \
  do {                                                                     \
    code_array((codec), &(items), &(count), sizeof *(items));              \
    for (int32_t i = 0; i < (count); i++) code_item((codec), &(items)[i]); \
  } while (0)

static void code_index(Codec *codec, int32_t *index) { CODE(codec, *index); }
static void code_check(Codec *codec, NodeCheck *check) { CODE(codec, *check); }

static void code_location(Codec *codec, Location *location) {
  CODE(codec, location->region);
  CODE(codec, location->offset);
  CODE(codec, location->buffer);
}

static void code_parameter(Codec *codec, Parameter *parameter) {
  CODE(codec, parameter->kind);
  code_location(codec, &parameter->location);
  CODE(codec, parameter->size);
  if (parameter->kind == PARAMETER_TENSOR_MAP) CODE(codec, parameter->map);
}

static void code_launch(Codec *codec, Launch *launch) {
  CODE(codec, launch->module);
  CODE(codec, launch->blocks);
  CODE(codec, launch->threads);
  CODE(codec, launch->shared_bytes);
  CODE(codec, launch->cluster_blocks);
  CODE_ARRAY(codec, launch->parameters, launch->parameter_count, code_parameter);
  CODE_ARRAY(codec, launch->after, launch->after_count, code_index);
  code_bool(codec, &launch->early);
  code_bool(codec, &launch->backwards);
  code_bool(codec, &launch->writes_sizes);
  code_text(codec, &launch->tactic);
  CODE_ARRAY(codec, launch->nodes, launch->node_count, code_index);
  CODE(codec, launch->flops);
  CODE(codec, launch->bytes);
}

static void code_expression(Codec *codec, SizeExpression *expression) {
  CODE(codec, expression->op);
  CODE(codec, expression->type);
  CODE(codec, expression->operands);
  CODE(codec, expression->number);
}

static void code_buffer(Codec *codec, Buffer *buffer) {
  CODE(codec, buffer->region);
  CODE(codec, buffer->bytes);
  CODE(codec, buffer->first_above);
  CODE(codec, buffer->node);
}

static void code_variant(Codec *codec, Variant *variant) {
  CODE(codec, variant->batch);
  CODE_ARRAY(codec, variant->launches, variant->launch_count, code_launch);
  code_bool(codec, &variant->in_order);
  CODE_ARRAY(codec, variant->inputs, variant->input_count, code_location);
  CODE_ARRAY(codec, variant->outputs, variant->output_count, code_location);
  CODE(codec, variant->bytes);
  CODE_ARRAY(codec, variant->checks, variant->check_count, code_check);
  CODE(codec, variant->seconds);
  CODE_ARRAY(codec, variant->counts, variant->count_count, code_index);
  CODE_ARRAY(codec, variant->expressions, variant->expression_count, code_expression);
  if (!variant_is_dynamic(variant)) return;
  CODE(codec, variant->typical);
  CODE_ARRAY(codec, variant->buffers, variant->buffer_count, code_buffer);
}

static void code_module(Codec *codec, Module *module) {
  enum { CODE_ALIGNMENT = 16 };
  code_text(codec, &module->name);
  CODE(codec, module->key);
  code_span(codec, &module->code, CODE_ALIGNMENT);
  CODE(codec, module->threads);
  CODE(codec, module->shared_bytes);
  code_bool(codec, &module->dependent_launch);
}

static void code_weights(Codec *codec, WeightBuffer *buffer) {
  CODE(codec, buffer->offset);
  CODE(codec, buffer->bytes);
  code_span(codec, &buffer->recipe, 1);
}

static void code_target(Codec *codec, Target *target) {
  code_raw(codec, target->name, sizeof target->name - 1);
  CODE(codec, target->architecture);
  CODE(codec, target->cuda_version);
  CODE(codec, target->multiprocessors);
  CODE(codec, target->tier);
  CODE(codec, target->block_shared_bytes);
  CODE(codec, target->block_registers);
  CODE(codec, target->multiprocessor_shared_bytes);
  CODE(codec, target->multiprocessor_threads);
  code_bool(codec, &target->dependent_launch);
  CODE(codec, target->carveout);
  code_bool(codec, &target->needs_ptx);
  code_bool(codec, &target->async_stores);
  CODE(codec, target->nvrtc_version);
}

static void code_executable(Codec *codec, Executable *executable) {
  code_target(codec, &executable->target);
  CODE(codec, executable->device_kind);
  CODE_ARRAY(codec, executable->modules, executable->module_count, code_module);
  CODE_ARRAY(codec, executable->weights, executable->weight_count, code_weights);
  CODE(codec, executable->weight_bytes);
  CODE_ARRAY(codec, executable->variants, executable->variant_count, code_variant);
  code_launch(codec, &executable->transfer);
  code_launch(codec, &executable->convert);
  code_bool(codec, &executable->takes_frames);
  if (executable->takes_frames) code_launch(codec, &executable->frame);
}

kiln_status executable_write(const Executable *executable, Writer *bytes) {
  write_bytes(bytes, magic, sizeof magic);
  write_u64(bytes, embedded_backend_hash);
  code_executable(&(Codec){bytes}, (Executable *)executable);
  return writer_status(bytes);
}

kiln_status executable_read(Span bytes, Executable *executable) {
  *executable = (Executable){0};
  Codec codec = {NULL, {bytes}, bytes.data, &executable->arena};
  if (!span_starts_with(read_span(&codec.reader, sizeof magic), magic, sizeof magic) ||
      read_u64(&codec.reader) != embedded_backend_hash)
    return fail(KILN_ERROR_FORMAT, "they were made by another version of Kiln");
  code_executable(&codec, executable);
  if (codec.out_of_memory) return fail_memory();
  return codec.reader.failed || codec.reader.rest.size ? fail(KILN_ERROR_FORMAT, "they are damaged") : KILN_OK;
}
