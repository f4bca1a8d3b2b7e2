// The symbols and size expressions of a graph with free sizes. Shapes and attributes refer to them by position.
#include <string.h>

#include "plan/sections.h"

enum { EXPRESSION_BYTES = 40, RULE_BYTES = 20 + TEXT_BYTES };

void size_section_write(const SizeTable *sizes, Writer *writer) {
  write_u32(writer, (uint32_t)sizes->symbol_count);
  for (int32_t i = 0; i < sizes->symbol_count; i++) write_text(writer, sizes->names[i]);
  write_u32(writer, (uint32_t)sizes->expressions.count);
  for (size_t i = 0; i < sizes->expressions.count; i++) {
    const SizeExpression *expression = &sizes->expressions.items[i];
    uint64_t number;
    memcpy(&number, &expression->number, sizeof number);
    write_u32(writer, expression->op);
    write_u32(writer, expression->type);
    for (size_t j = 0; j < COUNT_OF(expression->operands); j++) write_u64(writer, (uint64_t)expression->operands[j]);
    write_u64(writer, number);
  }
  if (sizes->stated.count) write_u32(writer, (uint32_t)sizes->stated.count);
  for (size_t i = 0; i < sizes->stated.count; i++) {
    const SizeRule *rule = &sizes->stated.items[i];
    write_u64(writer, (uint64_t)rule->left);
    write_u64(writer, (uint64_t)rule->right);
    write_u32(writer, rule->equal);
    write_text(writer, rule->layer);
  }
}

static kiln_status read_stated_rules(Reader *reader, SizeTable *sizes) {
  for (int32_t left = reader->rest.size ? read_count(reader, RULE_BYTES) : 0; left > 0; left--) {
    SizeRule rule = {.left = (Size)read_u64(reader)};
    rule.right = (Size)read_u64(reader);
    rule.equal = read_u32(reader);
    rule.layer = read_text(reader);
    const kiln_status status = size_state_rule(sizes, rule);
    if (status != KILN_OK) return status == KILN_ERROR_FORMAT ? fail(status, PLAN_INVALID, "its free sizes") : status;
  }
  return KILN_OK;
}

kiln_status size_section_read(Reader *reader, SizeTable *sizes) {
  const int32_t symbols = read_count(reader, TEXT_BYTES);
  if (symbols > MAX_SYMBOLS) return fail(KILN_ERROR_FORMAT, PLAN_INVALID, "its free sizes");
  while (sizes->symbol_count < symbols) sizes->names[sizes->symbol_count++] = read_text(reader);
  for (int32_t left = read_count(reader, EXPRESSION_BYTES); left > 0; left--) {
    const uint32_t op = read_u32(reader), type = read_u32(reader);
    if (op >= SIZE_OP_COUNT || type > INT8_MAX) return fail_unknown(reader, "kind of", "size expression");
    SizeExpression expression = {(SizeOp)op, (kiln_type)type};
    for (size_t j = 0; j < COUNT_OF(expression.operands); j++) expression.operands[j] = (Size)read_u64(reader);
    const uint64_t number = read_u64(reader);
    memcpy(&expression.number, &number, sizeof number);
    const kiln_status status = sizes_append(sizes, expression);
    if (status != KILN_OK) return status == KILN_ERROR_FORMAT ? fail(status, PLAN_INVALID, "its free sizes") : status;
  }
  return read_stated_rules(reader, sizes);
}

void symbol_values_write(const SizeTable *sizes, const SymbolValues *symbols, Writer *writer) {
  for (int32_t i = BATCH_SYMBOL + 1; i < sizes->symbol_count; i++) write_u32(writer, (uint32_t)symbols->of[i]);
}

SymbolValues symbol_values_read(Reader *reader, const SizeTable *sizes) {
  SymbolValues symbols = {{[BATCH_SYMBOL] = 1}};
  for (int32_t i = BATCH_SYMBOL + 1; i < sizes->symbol_count; i++) {
    symbols.of[i] = (int32_t)read_u32(reader);
    if (symbols.of[i] < 1) reader->failed = true;
  }
  return symbols;
}
