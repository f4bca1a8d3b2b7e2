// Reads a marshalled code object, and works out which versions of CPython can have written it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/python/bytecode/code.h"
#include "import/python/function.h"

static const char *const version_names[PY_VERSION_COUNT] = {"2.7",  "3.5",  "3.6",  "3.7",  "3.8", "3.9",
                                                            "3.10", "3.11", "3.12", "3.13", "3.14"};

// An attempt to read the bytes as one version's.
typedef struct Unmarshaller {
  Python *python;
  PyVersion version;
  Reader reader;
  LIST(PyValue *) shared;  // what later objects may refer to
  Writer meaning;          // the instructions of every code object so far
} Unmarshaller;

static PyValue *read_object(Unmarshaller *from);

static void *misfit(void) { return fail_null(KILN_ERROR_FORMAT, "the code object does not fit"); }

// Strings may hold zero bytes, so here `capacity` has their length.
static PyValue *read_string(Unmarshaller *from, size_t size) {
  const Span bytes = read_span(&from->reader, size);
  if (from->reader.failed) return misfit();
  if (py_spend(from->python, (int64_t)size / PY_BYTES_PER_STEP)) return NULL;
  PyValue *string = py_new(from->python, PY_STRING);
  if (!string || !(string->string = arena_copy(&from->python->arena, bytes.data, size))) return NULL;
  string->capacity = size;
  return string;
}

static Span string_bytes(const PyValue *string) { return (Span){(const uint8_t *)string->string, string->capacity}; }

static PyValue *read_items(Unmarshaller *from, PyKind kind, size_t count) {
  PyValue *container = py_new(from->python, kind);
  for (size_t i = 0; container && i < count; i++) container = py_append(from->python, container, read_object(from));
  return container;
}

// Digits of 15 bits, the least first, with the sign on their count. What exceeds 63 bits becomes a float.
static PyValue *read_long(Unmarshaller *from) {
  const int64_t count = (int32_t)read_u32(&from->reader);
  const Span digits = read_span(&from->reader, 2 * (size_t)llabs(count));
  if (py_spend(from->python, (int64_t)digits.size / PY_BYTES_PER_STEP)) return NULL;
  double real = 0;
  uint64_t integer = 0;
  for (size_t i = digits.size; i >= 2; i -= 2) {
    const unsigned digit = digits.data[i - 2] | (digits.data[i - 1] & 0x7fu) << 8;
    real = real * 0x8000 + digit;
    integer = integer << 15 | digit;
  }
  if (!(real <= 0x1p63) || integer > INT64_MAX) return py_float(from->python, copysign(real, (double)count));
  return py_int(from->python, count < 0 ? -(int64_t)integer : (int64_t)integer);
}

static PyValue *read_float(Unmarshaller *from) {
  const uint64_t bits = read_u64(&from->reader);
  double real;
  memcpy(&real, &bits, sizeof real);
  return py_float(from->python, real);
}

static PyValue *read_reference(Unmarshaller *from) {
  const uint32_t index = read_u32(&from->reader);
  return index < from->shared.count && from->shared.items[index] ? from->shared.items[index] : misfit();
}

// Reads one object for each letter: s for a string, t for a tuple, and n for a tuple of names.
static kiln_status read_fields(Unmarshaller *from, const char *letters, PyValue **fields) {
  for (; *letters; letters++) {
    const PyValue *field = *fields++ = read_object(from);
    if (!field) return error_status();
    bool fits = field->kind == (*letters == 's' ? PY_STRING : PY_TUPLE);
    TRY(py_spend(from->python, (int64_t)field->capacity / 8));
    for (size_t i = 0; *letters == 'n' && i < field->count; i++)
      fits = fits && field->items[i]->kind == PY_STRING && field->items[i]->capacity < MAX_NAME_BYTES;
    if (!fits) return misfit(), KILN_ERROR_FORMAT;
  }
  return KILN_OK;
}

// 3.10 counts jumps in words where 3.9 counts bytes, and the opcodes may not show which. The table of lines does:
// 3.10's steps cover all of the bytecode, while those of earlier versions stop at the start of the last line.
static bool lines_fit(PyVersion version, Span lines, Span bytecode) {
  size_t covered = 0;
  for (size_t i = 0; i < lines.size; i += 2) covered += lines.data[i];
  return version < V38 || (covered == bytecode.size) == (version == V310);
}

// Gives the variables the order that they have from 3.11 on, and notes which of them each cell is.
static kiln_status place_cells(Python *python, PyValue *variables, const PyValue *names, bool may_be_parameters,
                               PyValue *cells) {
  for (size_t i = 0; i < names->count; i++) {
    size_t place = may_be_parameters ? 0 : variables->count;
    while (place < variables->count && strcmp(variables->items[place]->string, names->items[i]->string) != 0) place++;
    TRY(py_spend(python, (int64_t)place / 8));
    if (place == variables->count && !py_append(python, variables, names->items[i])) return error_status();
    if (!py_append(python, cells, py_int(python, (int64_t)place))) return error_status();
  }
  return KILN_OK;
}

static kiln_status read_old_variables(Unmarshaller *from, Span bytecode, PyCode *code, PyValue *cells) {
  enum { LOCALS, CLOSURE, CELLS, FILE_NAME, NAME, LINES, FIELD_COUNT };
  PyValue *fields[FIELD_COUNT];
  TRY(read_fields(from, "nnnss", fields));
  read_u32(&from->reader);  // the first line
  TRY(read_fields(from, "s", &fields[LINES]));
  if (!lines_fit(from->version, string_bytes(fields[LINES]), bytecode)) return misfit(), KILN_ERROR_FORMAT;

  PyValue *variables = py_to_tuple(from->python, fields[LOCALS]);
  if (!variables) return error_status();
  code->name = fields[NAME]->string;
  code->variables = variables;
  code->closure_count = fields[CLOSURE]->count;
  TRY(place_cells(from->python, variables, fields[CELLS], true, cells));
  return place_cells(from->python, variables, fields[CLOSURE], false, cells);
}

static kiln_status read_new_variables(Unmarshaller *from, PyCode *code) {
  enum { VARIABLES, KINDS, FILE_NAME, NAME, QUALIFIED_NAME, LINES, HANDLERS, FIELD_COUNT };
  enum { KIND_IN_CLOSURE = 0x80 };
  PyValue *fields[FIELD_COUNT];
  TRY(read_fields(from, "nssss", fields));
  read_u32(&from->reader);  // the first line
  TRY(read_fields(from, "ss", &fields[LINES]));
  const Span kinds = string_bytes(fields[KINDS]);
  if (kinds.size != fields[VARIABLES]->count) return misfit(), KILN_ERROR_FORMAT;
  code->name = fields[NAME]->string;
  code->variables = fields[VARIABLES];
  for (size_t i = 0; i < kinds.size; i++) code->closure_count += kinds.data[i] & KIND_IN_CLOSURE ? 1 : 0;
  return KILN_OK;
}

static kiln_status read_code_fields(Unmarshaller *from, PyCode *code) {
  const PyVersion version = from->version;
  Reader *reader = &from->reader;
  code->positional_count = read_u32(reader);
  if (version >= V38) read_u32(reader);  // how many of those are positional only
  if (version >= V35) code->keyword_only_count = read_u32(reader);
  if (version < V311) read_u32(reader);  // the number of locals
  read_u32(reader);                      // the stack's size
  code->flags = read_u32(reader);

  PyValue *fields[3], *cells = py_new(from->python, PY_LIST);
  if (!cells) return error_status();
  TRY(read_fields(from, "stn", fields));
  const Span bytecode = string_bytes(fields[0]);
  code->constants = fields[1];
  code->names = fields[2];
  TRY(version < V311 ? read_old_variables(from, bytecode, code, cells) : read_new_variables(from, code));
  if (py_code_parameters(code) + code->closure_count > code->variables->count) return misfit(), KILN_ERROR_FORMAT;
  TRY(py_decode(from->python, version, bytecode, cells, code));

  for (const PyInstruction *at = code->instructions; at < code->instructions + code->instruction_count; at++) {
    write_u32(&from->meaning, at->action);
    write_u32(&from->meaning, at->action == DO_REFUSE ? 0 : at->n);
  }
  return writer_status(&from->meaning);
}

static PyValue *read_code(Unmarshaller *from) {
  PyValue *value = py_new(from->python, PY_CODE);
  PyCode *code = ARENA_NEW(&from->python->arena, PyCode, 1);
  if (!value || !code || read_code_fields(from, code)) return NULL;
  value->code = code;
  return value;
}

static PyValue *read_content(Unmarshaller *from, int type) {
  Python *python = from->python;
  Reader *reader = &from->reader;
  switch (type) {
    case 'N': return py_new(python, PY_NONE);
    case '.': return py_new(python, PY_ELLIPSIS);
    case 'F':
    case 'T': return py_bool(python, type == 'T');
    case 'i': return py_int(python, (int32_t)read_u32(reader));
    case 'I': return py_int(python, (int64_t)read_u64(reader));
    case 'l': return read_long(from);
    case 'g': return read_float(from);
    case 'y': return read_span(reader, 16), py_path(python, "a complex number");  // refused where it is used
    case 's':
    case 't':
    case 'u':
    case 'a':
    case 'A': return read_string(from, read_u32(reader));
    case 'z':
    case 'Z': return read_string(from, read_u8(reader));
    case '(': return read_items(from, PY_TUPLE, read_u32(reader));
    case ')': return read_items(from, PY_TUPLE, read_u8(reader));
    case '>': return read_items(from, PY_SET, read_u32(reader));
    case ':': return read_items(from, PY_SLICE, 3);
    case 'R':
    case 'r': return read_reference(from);
    case 'c': return read_code(from);
    default: return misfit();
  }
}

static PyValue *read_object(Unmarshaller *from) {
  enum { SHARED = 0x80 };
  const uint8_t type = read_u8(&from->reader);
  // Python 2 shares its interned strings, and Python 3 any object that it marks.
  const bool shared = from->version == V27 ? type == 't' : type & SHARED;
  const size_t place = from->shared.count;
  if ((shared && LIST_PUSH(&from->shared, NULL)) || py_enter(from->python)) return NULL;
  PyValue *value = read_content(from, from->version == V27 ? type : type & ~SHARED);
  py_leave(from->python);
  if (shared) from->shared.items[place] = value;
  return value && from->reader.failed ? misfit() : value;
}

// Gives NULL and KILN_ERROR_FORMAT when the bytes are not that version's.
static const PyCode *read_as(Python *python, PyVersion version, Span marshalled, Writer *meaning) {
  Unmarshaller from = {python, version, {marshalled}};
  const PyValue *value = read_object(&from);
  free(from.shared.items);
  *meaning = from.meaning;
  if (!value) return NULL;
  return value->kind == PY_CODE && from.reader.rest.size == 0 ? value->code : misfit();
}

const PyCode *py_read_code(Python *python, Span marshalled) {
  const PyCode *found = NULL;
  PyVersion found_version = V27;
  Writer found_meaning = {0};
  kiln_status status = KILN_OK;
  for (PyVersion version = V27; status == KILN_OK && version < PY_VERSION_COUNT; version++) {
    Writer meaning;
    const PyCode *code = read_as(python, version, marshalled, &meaning);
    if (!code) {
      if (error_status() != KILN_ERROR_FORMAT) status = error_status();
    } else if (!found) {
      found = code;
      found_version = version;
      found_meaning = meaning;
      continue;
    } else if (meaning.size != found_meaning.size || memcmp(meaning.data, found_meaning.data, meaning.size) != 0) {
      status = fail(KILN_ERROR_UNSUPPORTED, "its bytecode could be Python %s's or %s's, which differ on its meaning",
                    version_names[found_version], version_names[version]);
    }
    writer_free(&meaning);
  }
  writer_free(&found_meaning);
  python->in_python_2 = found && found_version == V27;
  if (status == KILN_OK && !found)
    return fail_null(
        KILN_ERROR_UNSUPPORTED,
        "it has a statement such as `with`, or its bytecode is damaged or not from Python 2.7 or 3.5 to %s",
        version_names[PY_VERSION_COUNT - 1]);
  return status == KILN_OK ? found : NULL;
}
