// kiln-hdf5: lists an HDF5 file for libkiln-build. libhdf5 can crash or spin on a damaged file, so it runs here, in a
// process of its own with limits on time and memory.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/hdf5_helper/confinement.h"
#include "formats/hdf5_helper/listing.h"

// HDF5 reads the mapping in place when every "allocation" and "copy" of the image yields the mapping itself.
static void *lend_image(size_t size, H5FD_file_image_op_t operation, void *image) {
  (void)size, (void)operation;
  return image;
}

static void *skip_copy(void *target, const void *source, size_t size, H5FD_file_image_op_t operation, void *image) {
  (void)source, (void)size, (void)operation, (void)image;
  return target;
}

static herr_t keep_image(void *data, H5FD_file_image_op_t operation, void *image) {
  (void)data, (void)operation, (void)image;
  return 0;
}

static void *share_user_data(void *image) { return image; }

static herr_t keep_user_data(void *image) {
  (void)image;
  return 0;
}

// Each object is visited once or twice, and the cache would otherwise grow to hundreds of megabytes.
static herr_t keep_cache_small(hid_t access) {
  H5AC_cache_config_t cache = {H5AC__CURR_CACHE_CONFIG_VERSION};
  if (H5Pget_mdc_config(access, &cache) < 0) return -1;
  cache.set_initial_size = true;
  cache.initial_size = cache.min_size = 1 << 18;
  cache.incr_mode = H5C_incr__off;
  return H5Pset_mdc_config(access, &cache);
}

// Opening an image needs no path and takes no lock, so it also works on a file that a training run holds open.
static hid_t open_image(void *image, size_t bytes) {
  H5FD_file_image_callbacks_t callbacks = {lend_image,      skip_copy,      NULL, keep_image,
                                           share_user_data, keep_user_data, image};
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  if (H5Pset_fapl_core(access, 1, false) < 0 || H5Pset_file_image_callbacks(access, &callbacks) < 0 ||
      H5Pset_file_image(access, image, bytes) < 0 || keep_cache_small(access) < 0)
    return -1;
  return H5Fopen("/dev/null/image", H5F_ACC_RDONLY, access);  // the name must be that of no file
}

static kiln_status list_input(Listing *listing) {
  struct stat about;
  if (fstat(STDIN_FILENO, &about) != 0) return fail(KILN_ERROR_FILE, "cannot read it");
  confine(about.st_size);
  void *image = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, STDIN_FILENO, 0);
  if (image == MAP_FAILED) return fail(KILN_ERROR_FILE, "cannot map it into memory");
  H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
  // No plugin is loaded, and no external link is followed, even where libhdf5 would do so unasked.
  H5PLset_loading_state(0);
  H5Lunregister(H5L_TYPE_EXTERNAL);
  const hid_t file = open_image(image, (size_t)about.st_size);
  if (file < 0) return fail_damaged("its header");
  return list_file(listing, file);
}

int main(int count, char **words) {
  if (count != 3 || strcmp(words[1], "--list") != 0) {
    fputs(HDF5_HELPER_NAME " is part of Kiln, which starts it to read HDF5 files.\n", stderr);
    return 2;
  }
  Listing listing = {.packed_bytes = strtoll(words[2], NULL, 10)};
  const kiln_status status = list_input(&listing);
  if (status != KILN_OK) {
    writer_free(&listing.records);
    listing_begin_record(&listing, HDF5_RECORD_FAILURE, kiln_error_message());
    write_u32(&listing.records, status);
  }
  const Hdf5Trailer trailer = {listing.records.size, HDF5_LISTING_MAGIC};
  write_bytes(&listing.records, &trailer, sizeof trailer);
  // Skip HDF5's own clean-up, which takes time and may trip over a damaged file.
  _exit(listing_output(listing.records.data, listing.records.size) == KILN_OK ? 0 : 1);
}
