// Finds where a dataset's elements lie in the file or, when they are compressed or of a foreign type, writes them out.
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "formats/hdf5_helper/listing.h"
#include "formats/unpacking.h"

typedef struct Element {
  hid_t stored;
  kiln_type type;
} Element;

// HDF5 has no half floats of its own before 1.14.4; h5py describes them so.
static hid_t half_type(void) {
  static hid_t half;
  if (!half) {
    half = H5Tcopy(H5T_NATIVE_FLOAT);
    H5Tset_fields(half, 15, 10, 5, 0, 10);
    H5Tset_size(half, 2);
    H5Tset_ebias(half, 15);
  }
  return half;
}

static bool find_plain_element(hid_t stored, Element *element) {
  const Element plain[] = {{H5T_NATIVE_FLOAT, KILN_FLOAT32}, {H5T_NATIVE_DOUBLE, KILN_FLOAT64},
                           {half_type(), KILN_FLOAT16},      {H5T_NATIVE_INT64, KILN_INT64},
                           {H5T_NATIVE_INT32, KILN_INT32},   {H5T_NATIVE_INT8, KILN_INT8},
                           {H5T_NATIVE_UINT8, KILN_UINT8}};
  for (size_t i = 0; i < COUNT_OF(plain); i++) {
    if (H5Tequal(stored, plain[i].stored) <= 0) continue;
    *element = plain[i];
    return true;
  }
  return false;
}

// Keras stores bfloat16 as two opaque bytes, and names the type in an attribute.
static bool is_bfloat16(hid_t dataset, hid_t stored) {
  return H5Tget_class(stored) == H5T_OPAQUE && H5Tget_size(stored) == 2 && H5Aexists(dataset, "dtype") > 0;
}

static void widen_bfloat16(uint8_t *data, size_t count) {
  for (size_t i = count; i-- > 0;) {
    uint16_t high;
    memcpy(&high, data + i * sizeof high, sizeof high);
    const uint32_t bits = (uint32_t)high << 16;
    memcpy(data + i * sizeof bits, &bits, sizeof bits);
  }
}

static kiln_status plan_unpacking(Listing *listing, Element element, Hdf5Array *array, const char *path) {
  uint64_t bytes = type_size(element.type);
  bool fits = true;
  for (uint64_t axis = 0; axis < array->rank; axis++) fits = fits && checked_multiply(bytes, array->dims[axis], &bytes);
  array->place = HDF5_IN_OUTPUT;
  array->offset = listing->unpacked_bytes;
  fits = fits && checked_add(array->offset, bytes, &listing->unpacked_bytes);
  if (check_unpacked_size("the datasets", fits ? listing->unpacked_bytes : UINT64_MAX, listing->packed_bytes,
                          LIMIT_UNPACKED_BYTES) != KILN_OK)
    return error_context("%s", path);
  return bytes ? LIST_PUSH(&listing->packed, (Packed){path, element.stored, bytes}) : KILN_OK;
}

kiln_status unpack_dataset(hid_t root, const Packed *packed) {
  uint8_t *data = heap_array(packed->bytes, 1);
  if (!data) return error_status();
  const hid_t dataset = H5Dopen2(root, packed->path, H5P_DEFAULT);
  const bool read = dataset >= 0 && H5Dread(dataset, packed->wanted, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) >= 0;
  if (read && H5Tget_class(packed->wanted) == H5T_OPAQUE) widen_bfloat16(data, packed->bytes / sizeof(float));
  const kiln_status status = read ? listing_output(data, packed->bytes) : fail_damaged(packed->path);
  H5Dclose(dataset);
  free(data);
  return status;
}

static kiln_status check_storage(hid_t dataset, const char *path) {
  const hid_t creation = H5Dget_create_plist(dataset);
  if (creation < 0) return fail_damaged(path);
  if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) != 0)
    return fail(KILN_ERROR_UNSUPPORTED, "%s has external storage, and Kiln reads no other file on a model's say-so",
                path);
  for (int i = H5Pget_nfilters(creation); i-- > 0;) {
    char name[32] = "";
    if (H5Zfilter_avail(H5Pget_filter2(creation, (unsigned)i, NULL, NULL, NULL, sizeof name - 1, name, NULL)) <= 0)
      return fail(KILN_ERROR_UNSUPPORTED, "%s is compressed by the plugin '%s'; save it with gzip or no compression",
                  path, name);
  }
  H5Pclose(creation);
  return KILN_OK;
}

static kiln_status locate(Listing *listing, hid_t dataset, hid_t stored, Hdf5Array *array, const char *path) {
  Element element;
  const bool plain = find_plain_element(stored, &element);
  if (!plain) {
    if (is_bfloat16(dataset, stored)) {
      element = (Element){H5Tcopy(stored), KILN_FLOAT32};
    } else if (H5Tget_class(stored) == H5T_FLOAT) {
      element = (Element){H5T_NATIVE_FLOAT, KILN_FLOAT32};
    } else if (H5Tget_class(stored) == H5T_INTEGER) {
      element = (Element){H5T_NATIVE_INT64, KILN_INT64};
    } else {
      return KILN_OK;
    }
  }
  array->type = element.type;
  array->place = HDF5_IN_INPUT;
  array->offset = plain && H5Dget_storage_size(dataset) ? H5Dget_offset(dataset) : HADDR_UNDEF;
  return array->offset == HADDR_UNDEF ? plan_unpacking(listing, element, array, path) : KILN_OK;
}

kiln_status list_dataset(Listing *listing, hid_t dataset, const char *path) {
  TRY(check_storage(dataset, path));  // first, since even asking a virtual dataset for its shape opens other files
  const hid_t stored = H5Dget_type(dataset), space = H5Dget_space(dataset);
  hsize_t dims[H5S_MAX_RANK];
  const int rank = H5Sget_simple_extent_dims(space, dims, NULL);
  if (stored < 0 || rank < 0) return fail_damaged(path);
  Hdf5Array array = {HDF5_NOWHERE};
  if (rank <= KILN_MAX_RANK && H5Sget_simple_extent_type(space) != H5S_NULL) {
    array.rank = (uint64_t)rank;
    for (int axis = 0; axis < rank; axis++) array.dims[axis] = dims[axis];
    TRY(locate(listing, dataset, stored, &array, path));
  }
  listing_begin_record(listing, HDF5_RECORD_DATASET, path);
  write_bytes(&listing->records, &array, sizeof array);
  H5Sclose(space);
  H5Tclose(stored);
  return KILN_OK;
}
