// Reads the structure of a TFLite file.
#include "import/tflite/model.h"

#include <string.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "import/tflite/op_table.h"
#include "import/tflite/schema.h"

enum { SCHEMA_VERSION = 3 };

typedef struct OperatorCode {
  const char *kind;
  const LiteOp *row;
  int version;
} OperatorCode;

kiln_status lite_check_whole(const LiteModel *model) {
  if (!model->file.damaged) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, "this TFLite file is cut short or damaged; copy or download it again");
}

kiln_status lite_spend(LiteModel *model, double bytes) {
  if ((model->bytes_left -= bytes) >= 0) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "its tensors and ops unpack to over the limit of %d MiB and %d times the file's size",
              LIMIT_TFLITE_BYTES >> 20, LIMIT_TFLITE_RATIO);
}

static void *allocate(LiteModel *model, size_t count, size_t size) {
  if (lite_spend(model, (double)count * (double)size) != KILN_OK) return NULL;
  return arena_array(&model->arena, count, size);
}

const char *lite_copy_string(LiteModel *model, Span text) {
  return lite_spend(model, (double)text.size) == KILN_OK ? arena_copy(&model->arena, text.data, text.size) : NULL;
}

// A file of more than 2 GB keeps its data behind the FlatBuffer, whose offsets have 32 bits. An offset of 1 is none.
static Span inline_or_appended(FlatTable table, int data_field, int offset_field) {
  const Span whole = table.file->bytes;
  const uint64_t offset = (uint64_t)flat_integer(table, offset_field, KILN_UINT64, 0),
                 size = (uint64_t)flat_integer(table, offset_field + 1, KILN_UINT64, 0);
  if (offset <= 1) return flat_bytes(table, data_field);
  if (offset <= whole.size && size <= whole.size - offset) return (Span){whole.data + offset, size};
  table.file->damaged = true;
  return (Span){whole.data, 0};
}

// Buffer 0 is always empty, and a file with no weights need not list it.
Span lite_buffer(LiteModel *model, int64_t index) {
  const FlatVector buffers = flat_tables(model->root, LITE_MODEL_BUFFERS);
  if (index == 0 && buffers.count == 0) return (Span){model->file.bytes.data, 0};
  return inline_or_appended(flat_table_at(buffers, (size_t)index), LITE_BUFFER_DATA, LITE_BUFFER_OFFSET);
}

Span lite_metadata(LiteModel *model, const char *name) {
  const FlatVector entries = flat_tables(model->root, LITE_MODEL_METADATA);
  for (size_t i = 0; i < entries.count; i++) {
    const FlatTable entry = flat_table_at(entries, i);
    if (span_equals(flat_bytes(entry, LITE_METADATA_NAME), name))
      return lite_buffer(model, flat_integer(entry, LITE_METADATA_BUFFER, KILN_UINT32, 0));
  }
  return (Span){0};
}

LiteSubgraph *lite_subgraph(LiteModel *model, int64_t index) {
  if (index >= 0 && index < model->subgraph_count) return &model->subgraphs[index];
  return fail_null(KILN_ERROR_FORMAT, "the file has no subgraph %lld", (long long)index);
}

// Some converters leave names out or repeat them, and such a tensor gets its number.
static kiln_status name_tensor(LiteModel *model, LiteSubgraph *subgraph, LiteTensor *tensor) {
  const char *name = lite_copy_string(model, flat_bytes(tensor->table, LITE_TENSOR_NAME));
  while (name && (!*name || table_get(&subgraph->by_name, name))) {
    TRY(lite_spend(model, (double)strlen(name)));
    name = arena_printf(&model->arena, "%s_%d", *name ? name : "tensor", (int)(tensor - subgraph->tensors));
  }
  tensor->name = name;
  return name ? table_set(&subgraph->by_name, name, tensor) : error_status();
}

static kiln_status read_tensors(LiteModel *model, FlatVector tables, LiteSubgraph *subgraph) {
  if (!(subgraph->tensors = allocate(model, tables.count, sizeof(LiteTensor)))) return error_status();
  for (; (size_t)subgraph->tensor_count < tables.count && !model->file.damaged; subgraph->tensor_count++) {
    const FlatTable table = flat_table_at(tables, (size_t)subgraph->tensor_count);
    LiteTensor *tensor = &subgraph->tensors[subgraph->tensor_count];
    *tensor = (LiteTensor){table, .type = (int)flat_integer(table, LITE_TENSOR_TYPE, KILN_INT8, 0),
                           .is_variable = flat_flag(table, LITE_TENSOR_IS_VARIABLE, false)};
    TRY(name_tensor(model, subgraph, tensor));
  }
  return lite_check_whole(model);
}

static kiln_status read_list(LiteModel *model, const LiteSubgraph *subgraph, FlatVector indices, bool may_be_absent,
                             LiteTensors *list) {
  if (indices.count > LIMIT_TFLITE_OPERANDS)
    return fail(KILN_ERROR_LIMIT, "an op has more inputs or outputs than the limit of %d", LIMIT_TFLITE_OPERANDS);
  *list = (LiteTensors){allocate(model, indices.count, sizeof(LiteTensor *)), (int)indices.count};
  if (!list->items) return error_status();
  for (size_t i = 0; i < indices.count; i++) {
    const int64_t index = flat_integer_at(indices, i);
    if (index >= 0 && index < subgraph->tensor_count)
      list->items[i] = &subgraph->tensors[index];
    else if (index != -1 || !may_be_absent)
      return fail(KILN_ERROR_FORMAT, "this TFLite file is damaged: it refers to tensor %lld, and has %d",
                  (long long)index, subgraph->tensor_count);
  }
  return KILN_OK;
}

static kiln_status read_operator(LiteModel *model, const LiteSubgraph *subgraph, FlatTable table,
                                 const OperatorCode *codes, LiteOperator *operation) {
  const size_t index = (size_t)flat_integer(table, LITE_OPERATOR_CODE, KILN_UINT32, 0);
  model->file.damaged |= index >= flat_tables(model->root, LITE_MODEL_CODES).count;
  TRY(lite_check_whole(model));
  const FlatTable options = flat_table(table, LITE_OPERATOR_OPTIONS);
  *operation = (LiteOperator){
      codes[index].kind, codes[index].row, .version = codes[index].version,
      .options = options.is_present ? options : flat_table(table, LITE_OPERATOR_NEWER_OPTIONS),
      .custom_options = inline_or_appended(table, LITE_OPERATOR_CUSTOM_OPTIONS, LITE_OPERATOR_CUSTOM_OFFSET)};
  TRY(read_list(model, subgraph, flat_numbers(table, LITE_OPERATOR_INPUTS, KILN_INT32), true, &operation->inputs));
  TRY(read_list(model, subgraph, flat_numbers(table, LITE_OPERATOR_OUTPUTS, KILN_INT32), false, &operation->outputs));
  for (int i = 0; i < operation->outputs.count; i++) {
    LiteTensor *result = operation->outputs.items[i];
    if (result->producer) return fail(KILN_ERROR_FORMAT, "two ops write the tensor %.200s", result->name);
    result->producer = operation;
  }
  return KILN_OK;
}

static kiln_status read_subgraph(LiteModel *model, FlatTable table, const OperatorCode *codes, LiteSubgraph *subgraph) {
  const FlatVector tensors = flat_tables(table, LITE_SUBGRAPH_TENSORS),
                   operators = flat_tables(table, LITE_SUBGRAPH_OPERATORS);
  if (tensors.count > LIMIT_NODES || operators.count > LIMIT_NODES)
    return fail(KILN_ERROR_LIMIT, "it has more tensors or ops than the limit of %d", LIMIT_NODES);
  TRY(read_tensors(model, tensors, subgraph));
  TRY(read_list(model, subgraph, flat_numbers(table, LITE_SUBGRAPH_INPUTS, KILN_INT32), false, &subgraph->inputs));
  TRY(read_list(model, subgraph, flat_numbers(table, LITE_SUBGRAPH_OUTPUTS, KILN_INT32), false, &subgraph->outputs));
  if (!(subgraph->operators = allocate(model, operators.count, sizeof(LiteOperator)))) return error_status();
  subgraph->operator_count = (int)operators.count;
  for (size_t i = 0; i < operators.count; i++)
    TRY(read_operator(model, subgraph, flat_table_at(operators, i), codes, &subgraph->operators[i]));
  return lite_check_whole(model);
}

// The first field for the number had only 8 bits. Old files set only that one, and new ones both.
static kiln_status read_code(LiteModel *model, FlatTable table, OperatorCode *code) {
  const int64_t number = max64(flat_integer(table, LITE_CODE_OLD_BUILTIN, KILN_INT8, 0),
                               flat_integer(table, LITE_CODE_BUILTIN, KILN_INT32, 0));
  const bool is_custom = number == LITE_CUSTOM_OP;
  code->kind = is_custom ? lite_copy_string(model, flat_bytes(table, LITE_CODE_CUSTOM)) : lite_builtin_name(number);
  if (!code->kind && !is_custom) code->kind = arena_printf(&model->arena, "op number %lld", (long long)number);
  if (!code->kind) return error_status();
  code->version = (int)flat_integer(table, LITE_CODE_VERSION, KILN_INT32, 1);
  code->row = lite_find_op(code->kind, is_custom);
  return KILN_OK;
}

kiln_status lite_model_open(Span content, LiteModel *model) {
  *model = (LiteModel){{content}, .bytes_left = LIMIT_TFLITE_BYTES + LIMIT_TFLITE_RATIO * (double)content.size};
  model->root = flat_root(&model->file);
  const int64_t version = flat_integer(model->root, LITE_MODEL_VERSION, KILN_UINT32, 0);
  const FlatVector tables = flat_tables(model->root, LITE_MODEL_CODES),
                   subgraphs = flat_tables(model->root, LITE_MODEL_SUBGRAPHS);
  TRY(lite_check_whole(model));
  if (version != SCHEMA_VERSION)
    return fail(KILN_ERROR_FORMAT, "this TFLite file has schema version %lld, and Kiln reads version %d",
                (long long)version, SCHEMA_VERSION);
  if (tables.count > LIMIT_TFLITE_OPERANDS || subgraphs.count > LIMIT_TFLITE_OPERANDS)
    return fail(KILN_ERROR_LIMIT, "it has more subgraphs or kinds of op than the limit of %d", LIMIT_TFLITE_OPERANDS);
  OperatorCode *codes = allocate(model, tables.count, sizeof *codes);
  if (!codes || !(model->subgraphs = allocate(model, subgraphs.count, sizeof(LiteSubgraph)))) return error_status();
  model->subgraph_count = (int)subgraphs.count;
  for (size_t i = 0; i < tables.count; i++) TRY(read_code(model, flat_table_at(tables, i), &codes[i]));
  for (size_t i = 0; i < subgraphs.count; i++)
    TRY(read_subgraph(model, flat_table_at(subgraphs, i), codes, &model->subgraphs[i]));
  return lite_check_whole(model);
}

void lite_model_close(LiteModel *model) {
  for (int i = 0; i < model->subgraph_count; i++) table_free(&model->subgraphs[i].by_name);
  arena_free(&model->arena);
}
