// Turns one version's bytecode into instructions, and checks it strictly enough to tell that version from the others.
#include "import/python/bytecode/code.h"

#include <stdlib.h>

#define NO_INSTRUCTION UINT32_MAX

typedef struct Decoder {
  PyVersion version;
  Span bytecode;
  size_t offset;  // of the next opcode
  const PyValue *cells;
  const PyCode *code;
  uint32_t *starts;  // for each byte, the first instruction of the opcode that begins there
  LIST(PyInstruction) instructions;
} Decoder;

static const PyOpcode *find_opcode(PyVersion version, uint8_t number) {
  const int column = version > V312 ? (int)(version - V312) : 0;
  for (const PyOpcode *opcode = py_opcodes; opcode->name; opcode++)
    if (opcode->numbers[column] == number && opcode->first <= version && version <= opcode->last) return opcode;
  return NULL;
}

static kiln_status fail_unfit(const Decoder *decoder) {
  return fail(KILN_ERROR_FORMAT, "the bytecode does not fit near byte %zu", decoder->offset);
}

// Reads an opcode with its EXTENDED_ARG prefixes and its caches.
static kiln_status read_opcode(Decoder *decoder, const PyOpcode **opcode, uint32_t *argument) {
  static const uint8_t extended[PY_VERSION_COUNT] = {145, 144, 144, 144, 144, 144, 144, 144, 144, 71, 69};
  enum { FIRST_WITH_ARGUMENT = 90 };
  const PyVersion version = decoder->version;
  Reader reader = {{decoder->bytecode.data + decoder->offset, decoder->bytecode.size - decoder->offset}};
  uint8_t number;
  *argument = 0;
  do {
    number = read_u8(&reader);
    if (version >= V36) {
      *argument = *argument << 8 | read_u8(&reader);
    } else if (number >= FIRST_WITH_ARGUMENT || number == '/') {
      *argument = *argument << 16 | read_u8(&reader);
      *argument |= (uint32_t)read_u8(&reader) << 8;
    }
  } while (number == extended[version]);

  if (!(*opcode = find_opcode(version, number))) return fail_unfit(decoder);
  for (int i = 0; version >= V311 && i < 2 * (*opcode)->caches[version - V311]; i++)
    if (read_u8(&reader)) return fail_unfit(decoder);
  decoder->offset = decoder->bytecode.size - reader.rest.size;
  return reader.failed ? fail_unfit(decoder) : KILN_OK;
}

// A jump's is a byte offset for now. The result is negative where there is none.
static int64_t step_number(const Decoder *decoder, PySource source, int64_t argument) {
  const int64_t distance = decoder->version >= V310 ? 2 * argument : argument;
  switch (source) {
    case ARGUMENT: return argument;
    case ABOVE_1_BIT: return argument >> 1;
    case ABOVE_4_BITS: return argument >> 4;
    case ABOVE_5_BITS: return argument >> 5;
    case ABOVE_8_BITS: return argument >> 8;
    case LOW_4_BITS: return argument & 0xf;
    case LOW_8_BITS: return argument & 0xff;
    case CELL_NUMBER: return (size_t)argument < decoder->cells->count ? decoder->cells->items[argument]->integer : -1;
    case ABSOLUTE: return distance;
    case FORWARD: return (int64_t)decoder->offset + distance;
    case BACKWARD: return (int64_t)decoder->offset - distance;
    default: return 0;
  }
}

static bool is_jump(PyAction action) {
  return action == DO_JUMP || action == DO_JUMP_IF_TRUE || action == DO_JUMP_IF_FALSE || action == DO_NEXT ||
         action == DO_NEXT_OR_NONE || action == DO_BEGIN_BLOCK;
}

static size_t number_limit(const Decoder *decoder, PyAction action) {
  if (is_jump(action)) return decoder->bytecode.size;
  if (action == DO_INTRINSIC) return PY_INTRINSIC_TUPLE + 1;
  if (action == DO_CONSTANT) return decoder->code->constants->count;
  if (action == DO_GLOBAL || action == DO_ATTRIBUTE || action == DO_IMPORT) return decoder->code->names->count;
  return action >= DO_LOAD && action <= DO_STORE_CELL ? decoder->code->variables->count : INT32_MAX;
}

static kiln_status decode_opcode(Decoder *decoder) {
  decoder->starts[decoder->offset] = (uint32_t)decoder->instructions.count;
  const PyOpcode *opcode;
  uint32_t argument;
  TRY(read_opcode(decoder, &opcode, &argument));
  if (opcode->steps[0].action == DO_NOTHING && opcode->steps[0].source == FIXED)
    return LIST_PUSH(&decoder->instructions, (PyInstruction){DO_REFUSE, (uint32_t)(opcode - py_opcodes)});

  for (const PyStep *step = opcode->steps; step < opcode->steps + COUNT_OF(opcode->steps); step++) {
    if (step->action == DO_NOTHING || (step->source == WHEN_ODD && argument % 2 == 0)) continue;
    const int64_t n = step_number(decoder, step->source, argument);
    const bool is_function = !(decoder->code->flags & PY_CODE_GENERATOR);
    if (step->action == DO_INTRINSIC && is_function && n + step->offset < PY_INTRINSIC_POSITIVE)
      return fail_unfit(decoder);
    if (n < 0 || (uint64_t)n + step->offset >= number_limit(decoder, step->action)) return fail_unfit(decoder);
    TRY(LIST_PUSH(&decoder->instructions, (PyInstruction){step->action, (uint32_t)n + step->offset}));
  }
  return KILN_OK;
}

static kiln_status decode_all(Decoder *decoder) {
  // Before 3.11 a function's own cells exist as soon as it starts.
  for (size_t i = 0; i + decoder->code->closure_count < decoder->cells->count; i++)
    TRY(LIST_PUSH(&decoder->instructions, (PyInstruction){DO_MAKE_CELL, (uint32_t)decoder->cells->items[i]->integer}));
  for (size_t i = 0; i < decoder->bytecode.size; i++) decoder->starts[i] = NO_INSTRUCTION;
  while (decoder->offset < decoder->bytecode.size) TRY(decode_opcode(decoder));

  bool resumes = false;
  for (size_t i = 0; i < decoder->instructions.count; i++) {
    PyInstruction *instruction = &decoder->instructions.items[i];
    resumes |= instruction->action == DO_RESUME;
    if (is_jump(instruction->action) && (instruction->n = decoder->starts[instruction->n]) == NO_INSTRUCTION)
      return fail_unfit(decoder);
  }
  return decoder->instructions.count && resumes == (decoder->version >= V311) ? KILN_OK : fail_unfit(decoder);
}

kiln_status py_decode(Python *python, PyVersion version, Span bytecode, const PyValue *cells, PyCode *code) {
  TRY(py_spend(python, (int64_t)bytecode.size / 2));
  Decoder decoder = {version, bytecode, 0, cells, code, HEAP_NEW(uint32_t, bytecode.size + 1)};
  kiln_status status = decoder.starts ? decode_all(&decoder) : error_status();
  if (status == KILN_OK) {
    code->instruction_count = decoder.instructions.count;
    code->instructions =
        arena_copy(&python->arena, decoder.instructions.items, decoder.instructions.count * sizeof(PyInstruction));
    if (!code->instructions) status = error_status();
  }
  free(decoder.starts);
  free(decoder.instructions.items);
  return status;
}
