// Reads a LevelDB table: blocks of prefix-compressed keys, perhaps Snappy-compressed, and an index block that lists
// them.
#include "formats/bundle_table.h"

#include <pthread.h>
#include <snappy-c.h>
#include <string.h>

#include "base/limits.h"
#include "formats/bundle.h"
#include "formats/protobuf.h"

enum { FOOTER_BYTES = 48, TRAILER_BYTES = 5, BLOCK_PLAIN = 0, BLOCK_SNAPPY = 1, LONGEST_KEY = 4096 };
enum { ENTRY_BYTES = 128 };       // about what one takes in the table, besides its key
enum { SNAPPY_BEST_RATIO = 32 };  // its longest copy makes 64 bytes from 3
static const char table_magic[8] = {'\x57', '\xfb', '\x80', '\x8b', '\x24', '\x75', '\x47', '\xdb'};

static uint32_t crc_tables[8][256];

static void fill_crc_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int table = 0; table < 8; table++) {
      for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
      crc_tables[table][byte] = crc;
    }
  }
}

uint32_t bundle_checksum(Span bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_crc_tables);
  uint32_t crc = UINT32_MAX;
  size_t at = 0;
  for (; at + 8 <= bytes.size; at += 8) {
    uint64_t word;
    memcpy(&word, bytes.data + at, sizeof word);
    word ^= crc;
    crc = crc_tables[7][word & 0xff] ^ crc_tables[6][word >> 8 & 0xff] ^ crc_tables[5][word >> 16 & 0xff] ^
          crc_tables[4][word >> 24 & 0xff] ^ crc_tables[3][word >> 32 & 0xff] ^ crc_tables[2][word >> 40 & 0xff] ^
          crc_tables[1][word >> 48 & 0xff] ^ crc_tables[0][word >> 56];
  }
  for (; at < bytes.size; at++) crc = crc >> 8 ^ crc_tables[0][(crc ^ bytes.data[at]) & 0xff];
  crc = ~crc;
  return (crc >> 15 | crc << 17) + 0xa282ead8;
}

bool bundle_is_table(Span content) {
  return content.size >= FOOTER_BYTES &&
         memcmp(content.data + content.size - sizeof table_magic, table_magic, sizeof table_magic) == 0;
}

static kiln_status fail_damaged(const char *what) { return fail(KILN_ERROR_FORMAT, "it is damaged: %s", what); }

typedef struct Unpacking {
  Span content;
  Arena *arena;
  size_t bytes;  // so far; both Snappy and the keys' shared prefixes make much of little
} Unpacking;

static kiln_status count_bytes(Unpacking *unpacking, size_t bytes) {
  unpacking->bytes += bytes;
  if (unpacking->bytes <= LIMIT_CHECKPOINT_INDEX_BYTES) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "it unpacks to more than the limit of %d MiB", LIMIT_CHECKPOINT_INDEX_BYTES >> 20);
}

static kiln_status uncompress_block(Unpacking *unpacking, Span *block) {
  const char *packed = (const char *)block->data;
  size_t size;
  if (snappy_uncompressed_length(packed, block->size, &size) != SNAPPY_OK || size / SNAPPY_BEST_RATIO > block->size)
    return fail_damaged("a compressed block has an impossible size");
  TRY(count_bytes(unpacking, size));
  char *plain = ARENA_NEW(unpacking->arena, char, size);
  if (!plain) return error_status();
  if (snappy_uncompress(packed, block->size, plain, &size) != SNAPPY_OK)
    return fail_damaged("a block cannot be uncompressed");
  *block = (Span){(const uint8_t *)plain, size};
  return KILN_OK;
}

// Reads an offset and a size from `handle`, and gives the entries of the block there. `unread` is the part of the file
// in which the block must lie, and is left as what follows it, so that no block can be read twice.
static kiln_status open_block(Unpacking *unpacking, Reader *handle, size_t *unread, Reader *entries) {
  const uint64_t offset = read_varint(handle), size = read_varint(handle);
  Reader file = {unpacking->content};
  read_span(&file, offset);
  Span block = read_span(&file, size);
  const uint8_t kind = read_u8(&file);
  const uint32_t checksum = read_u32(&file);
  if (handle->failed || file.failed || offset < *unread) return fail_damaged("a block lies outside its place");
  *unread = offset + size + TRAILER_BYTES;
  if (checksum != bundle_checksum((Span){block.data, block.size + 1}))
    return fail_damaged("a block's checksum is wrong");
  if (kind != BLOCK_PLAIN && kind != BLOCK_SNAPPY) return fail_damaged("a block has an unknown compression");
  if (kind == BLOCK_SNAPPY) TRY(uncompress_block(unpacking, &block));

  // The block ends with the offsets of the keys that share no prefix, and their number.
  uint32_t restarts = UINT32_MAX;
  if (block.size >= 4) memcpy(&restarts, block.data + block.size - 4, 4);
  if (restarts >= block.size / 4) return fail_damaged("a block is too short");
  *entries = (Reader){{block.data, block.size - 4 * ((size_t)restarts + 1)}};
  return KILN_OK;
}

typedef struct Entry {
  uint8_t key[LONGEST_KEY];
  size_t key_size;
  Span value;
} Entry;

static kiln_status next_entry(Reader *entries, Entry *entry) {
  const uint64_t shared = read_varint(entries), own = read_varint(entries), value_size = read_varint(entries);
  const Span suffix = read_span(entries, own);
  entry->value = read_span(entries, value_size);
  if (entries->failed || shared > entry->key_size || own > LONGEST_KEY - shared)
    return fail_damaged("an entry does not fit its block");
  if (own) memcpy(entry->key + shared, suffix.data, own);
  entry->key_size = shared + own;
  return KILN_OK;
}

static kiln_status store_entries(Unpacking *unpacking, Reader *block, Table *entries) {
  for (Entry entry = {.key_size = 0}; block->rest.size;) {
    TRY(next_entry(block, &entry));
    TRY(count_bytes(unpacking, entry.key_size + ENTRY_BYTES));
    BundleEntry *value = arena_copy(unpacking->arena, &(BundleEntry){entry.value}, sizeof *value);
    TRY(value ? table_store(entries, entry.key, entry.key_size, value) : error_status());
  }
  return KILN_OK;
}

kiln_status bundle_read_table(Span content, Arena *arena, Table *entries) {
  if (!bundle_is_table(content)) return fail(KILN_ERROR_FORMAT, "it is cut short, or is not a checkpoint's index");
  Reader footer = {{content.data + content.size - FOOTER_BYTES, FOOTER_BYTES}}, index, block;
  read_varint(&footer);  // the handle of the metadata block, which is empty
  read_varint(&footer);
  Unpacking unpacking = {content, arena};
  TRY(open_block(&unpacking, &footer, &(size_t){0}, &index));
  size_t unread = 0;
  for (Entry entry = {.key_size = 0}; index.rest.size;) {
    TRY(next_entry(&index, &entry));
    TRY(open_block(&unpacking, &(Reader){entry.value}, &unread, &block));
    TRY(store_entries(&unpacking, &block, entries));
  }
  return KILN_OK;
}
