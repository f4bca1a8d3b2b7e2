// Code objects, decoded from any version's bytecode into one small set of instructions.
#ifndef KILN_IMPORT_PYTHON_BYTECODE_CODE_H
#define KILN_IMPORT_PYTHON_BYTECODE_CODE_H

#include "import/python/values.h"

typedef enum PyVersion { V27, V35, V36, V37, V38, V39, V310, V311, V312, V313, V314, PY_VERSION_COUNT } PyVersion;

// What an instruction does, with its number n. Items of the stack count from the top, which is 1.
typedef enum PyAction {
  DO_NOTHING,
  DO_REFUSE,  // n is the opcode's row
  DO_RESUME,  // does nothing, but from 3.11 on every function has one, under a number that tells versions apart

  DO_POP,
  DO_COPY,    // item n
  DO_SWAP,    // the top with item n
  DO_ROTATE,  // the top goes to place n

  DO_CONSTANT,
  DO_INTEGER,
  DO_NONE,
  DO_MARKER,  // CPython's NULL: the empty one of the two places under a call's arguments, or an unset variable
  DO_GLOBAL,
  DO_LOAD,
  DO_LOAD_AND_CLEAR,
  DO_STORE,
  DO_MAKE_CELL,
  DO_LOAD_CELL,
  DO_STORE_CELL,

  DO_UNARY,
  DO_OPERATE,
  DO_INTRINSIC,
  DO_ATTRIBUTE,
  DO_STORE_ITEM,
  DO_IMPORT,

  DO_TUPLE,
  DO_LIST,
  DO_SET,
  DO_SLICE,
  DO_DICT,        // of n pairs
  DO_KEYED_DICT,  // of n values under a tuple of keys
  DO_JOIN_LISTS,
  DO_JOIN_DICTS,
  DO_APPEND,  // these three pop their operands, and add them to item n
  DO_EXTEND,
  DO_ADD_PAIR,
  DO_UNPACK,
  DO_UNPACK_STARRED,  // n has the counts before and after the star in its two bytes

  DO_FUNCTION,
  DO_FUNCTION_PARTS,    // n has a bit for each part that lies under the function
  DO_COUNTED_DEFAULTS,  // n has the counts of positional and keyword-only defaults in its two bytes

  DO_KEYWORD_NAMES,  // these four pop something for the next call
  DO_KEYWORD_PAIRS,
  DO_MORE_KEYWORDS,
  DO_MORE_POSITIONAL,
  DO_CALL,
  DO_CALL_MARKED,

  DO_JUMP,  // n is the position of an instruction
  DO_JUMP_IF_TRUE,
  DO_JUMP_IF_FALSE,
  DO_ITERATE,
  DO_NEXT,          // at the end it pops the iterator and jumps
  DO_NEXT_OR_NONE,  // at the end it pushes None and jumps
  DO_BEGIN_BLOCK,
  DO_END_BLOCK,
  DO_BREAK,
  DO_YIELD,
  DO_RETURN,
  PY_ACTION_COUNT
} PyAction;

typedef struct PyInstruction {
  PyAction action;
  uint32_t n;
} PyInstruction;

// CPython's own numbers.
enum { PY_INTRINSIC_POSITIVE = 5, PY_INTRINSIC_TUPLE = 6 };
enum { PY_PART_DEFAULTS = 0x1, PY_PART_KEYWORD_DEFAULTS = 0x2, PY_PART_CLOSURE = 0x8, PY_PART_LAST = 0x10 };
enum { PY_CODE_MORE_POSITIONAL = 0x4, PY_CODE_MORE_KEYWORDS = 0x8, PY_CODE_GENERATOR = 0x20 };

typedef struct PyCode {
  const char *name;
  uint32_t positional_count, keyword_only_count, flags;
  const PyValue *constants, *names;
  const PyValue *variables;  // their names: first the parameters, and last those of the closure
  size_t closure_count;
  const PyInstruction *instructions;
  size_t instruction_count;
} PyCode;

static inline uint64_t py_code_parameters(const PyCode *code) {
  return (uint64_t)code->positional_count + code->keyword_only_count + !!(code->flags & PY_CODE_MORE_POSITIONAL) +
         !!(code->flags & PY_CODE_MORE_KEYWORDS);
}

// ---- opcodes.c

// Where an instruction's n comes from. A step's `offset` is added to it.
typedef enum PySource {
  FIXED,
  ARGUMENT,
  WHEN_ODD,  // the step is left out when the argument is even
  ABOVE_1_BIT,
  ABOVE_4_BITS,
  ABOVE_5_BITS,
  ABOVE_8_BITS,
  LOW_4_BITS,
  LOW_8_BITS,
  CELL_NUMBER,  // before 3.11, cells are numbered apart from the other variables
  ABSOLUTE,
  FORWARD,
  BACKWARD
} PySource;

typedef struct PyStep {
  PyAction action;
  PySource source;
  uint32_t offset;
} PyStep;

typedef struct PyOpcode {
  const char *name;
  PyVersion first, last;
  uint8_t numbers[3];  // up to 3.12, in 3.13, and in 3.14
  PyStep steps[4];     // none for an opcode that Kiln knows but does not evaluate
  uint8_t caches[4];   // how many empty words follow it, from 3.11 on
} PyOpcode;

extern const PyOpcode py_opcodes[];  // ends with a row that has no name

// ---- decode.c

// Fills in the code's instructions. Fails with KILN_ERROR_FORMAT if that version cannot have written the bytecode.
// `cells` has, before 3.11, the variable that each cell number stands for.
kiln_status py_decode(Python *python, PyVersion version, Span bytecode, const PyValue *cells, PyCode *code);

// ---- marshal.c

// Reads a code object under every version, and accepts it if all that could have written it agree on its meaning.
const PyCode *py_read_code(Python *python, Span marshalled);

#endif
