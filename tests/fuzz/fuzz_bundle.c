// Fuzzes a checkpoint's index. The input is a message that describes the table, which is then written with the right
// checksums. Every tensor in it is read.
#include <snappy-c.h>
#include <stdlib.h>

#include "formats/bundle.h"
#include "formats/bundle_table.h"
#include "formats/protobuf.h"
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/graphs.h"
#include "fuzz/support/mutators.h"

// clang-format off
enum { FILE_BLOCK = 1, FILE_SHARD, FILE_MORE_HANDLES };
// A block's RAW bytes follow its entries, and are all that there is of one with a KIND, the byte that tells its compression.
enum { BLOCK_ENTRY = 1, BLOCK_RAW, BLOCK_COMPRESS, BLOCK_KIND };
enum { ENTRY_KEY = 1, ENTRY_VALUE, ENTRY_SHARED };
enum { TENSOR_OFFSET = 4, TENSOR_SIZE, TENSOR_CHECKSUM };
// clang-format on

static void write_entry(Writer *block, uint64_t shared, Span key, Span value) {
  write_varint(block, shared);
  write_varint(block, key.size);
  write_varint(block, value.size);
  write_bytes(block, key.data, key.size);
  write_bytes(block, value.data, value.size);
}

static void write_tensor_entry(Writer *block, Span entry, Span shard) {
  const Span given = proto_bytes(entry, ENTRY_VALUE);
  Reader reader = {shard};
  read_span(&reader, (size_t)proto_integer(given, TENSOR_OFFSET));
  Writer value = {0};
  write_bytes(&value, given.data, given.size);
  proto_write_integer(&value, TENSOR_CHECKSUM,
                      bundle_checksum(read_span(&reader, (size_t)proto_integer(given, TENSOR_SIZE))));
  write_entry(block, (uint64_t)proto_integer(entry, ENTRY_SHARED), proto_bytes(entry, ENTRY_KEY), writer_span(&value));
  writer_free(&value);
}

static void compress(Writer *block) {
  Writer packed = {0};
  size_t size = snappy_max_compressed_length(block->size);
  char *space = write_space(&packed, size);
  FUZZ_REQUIRE(space && snappy_compress(writer_text(block), block->size, space, &size) == SNAPPY_OK);
  packed.size = size;
  writer_free(block);
  *block = packed;
}

// Moves the block into the table, and appends its offset and size to `handle`.
static void seal(Writer *table, Writer *block, uint8_t kind, Writer *handle) {
  write_varint(handle, table->size);
  write_varint(handle, block->size);
  write_bytes(block, &kind, 1);
  write_bytes(table, block->data, block->size);
  write_u32(table, bundle_checksum(writer_span(block)));
  writer_free(block);
}

static void write_block(Writer *table, Span about, Span shard, Writer *handles) {
  Writer block = {0}, handle = {0};
  const uint8_t kind = (uint8_t)proto_integer(about, BLOCK_KIND);
  const bool compresses = !kind && proto_integer(about, BLOCK_COMPRESS);
  Span entry;
  for (Reader reader = {about}; !kind && proto_next_bytes(&reader, BLOCK_ENTRY, &entry);)
    write_tensor_entry(&block, entry, shard);
  const Span raw = proto_bytes(about, BLOCK_RAW);
  write_bytes(&block, raw.data, raw.size);
  if (compresses) compress(&block);
  seal(table, &block, compresses ? 1 : kind, &handle);
  write_entry(handles, 0, (Span){0}, writer_span(&handle));
  writer_free(&handle);
}

static void write_table(Writer *table, Span input) {
  Writer handles = {0}, footer = {0};
  Span about;
  for (Reader reader = {input}; proto_next_bytes(&reader, FILE_BLOCK, &about);)
    write_block(table, about, proto_bytes(input, FILE_SHARD), &handles);
  const Span more = proto_bytes(input, FILE_MORE_HANDLES);
  write_bytes(&handles, more.data, more.size);
  write_u32(&handles, 0);
  write_space(&footer, 2);
  seal(table, &handles, 0, &footer);
  write_padding(&footer, 40);
  write_u64(&footer, UINT64_C(0xdb4775248b80fb57));
  write_bytes(table, footer.data, footer.size);
  writer_free(&footer);
}

static void read_tensor(Bundle *bundle, Span key) {
  Arena arena = {0};
  const char *name = arena_copy(&arena, key.data, key.size);
  BundleTensor tensor;
  if (name && fuzz_accepted(bundle_read(bundle, name, &tensor))) {
    FUZZ_REQUIRE(tensor.shape.rank <= KILN_MAX_RANK);
    bundle_checksum(tensor.data);  // to touch every byte
  }
  arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const Span input = {data, size};
  Writer table = {0};
  write_table(&table, input);
  bundle_is_version_1(writer_span(&table));  // from the heap, where AddressSanitizer sees its end
  Bundle *bundle = NULL;
  if (fuzz_accepted(bundle_open(fuzz_write_checkpoint(writer_span(&table), proto_bytes(input, FILE_SHARD)), &bundle))) {
    Span block, entry;
    for (Reader blocks = {input}; proto_next_bytes(&blocks, FILE_BLOCK, &block);)
      for (Reader entries = {block}; proto_next_bytes(&entries, BLOCK_ENTRY, &entry);)
        read_tensor(bundle, proto_bytes(entry, ENTRY_KEY));
  }
  bundle_close(bundle);
  writer_free(&table);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  return mutate_wire(data, size, capacity, seed);
}
