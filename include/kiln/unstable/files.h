// Array and image files. Link with -lkiln-build. Unstable: any version may change this header.
// A file's kind is told from its content, and every message names the file.
#ifndef KILN_UNSTABLE_FILES_H
#define KILN_UNSTABLE_FILES_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

// What Kiln writes. Text is a report or a calibration cache.
typedef enum kiln_product {
  KILN_PRODUCT_TEXT = 0,
  KILN_PRODUCT_PLAN = 1,
  KILN_PRODUCT_NPZ = 2,
  KILN_PRODUCT_ONNX = 3,
  KILN_PRODUCT_GRAPHDEF = 4,
  KILN_PRODUCT_PNG = 5
} kiln_product;

// Applies now the rule that every write follows: Kiln replaces no model, array, picture or archive, except an earlier
// product of the same sort, and no file that `engine`, which may be NULL, was built from.
KILN_API kiln_status kiln_file_check_replaceable(const char *path, kiln_product product, const kiln_engine *engine);
// Finds out now whether `path` could be written, and leaves a file that is there untouched.
KILN_API kiln_status kiln_file_check_writable(const char *path);
// Replaces `path` in one step, with text or a PNG image.
KILN_API kiln_status kiln_file_write(const char *path, const void *data, size_t bytes);

// ---- NumPy's .npy and .npz

typedef struct kiln_array {
  const char *name;    // its key in a .npz file; NULL in a .npy file
  kiln_buffer buffer;  // read-only
} kiln_array;

typedef struct kiln_arrays {
  int32_t count;  // at least 1
  const kiln_array *items;
} kiln_arrays;

// Non-zero when the file starts as a .npy or .npz file does.
KILN_API int kiln_is_array_file(const char *path);
// A large .npy file in the usual order stays on disk, so it may be larger than memory, and its buffer has no data.
KILN_API kiln_status kiln_arrays_open(const char *path, kiln_arrays **arrays);
// The same, and the large arrays of a .npz file stay on disk too. The parts of each must be fetched one after another,
// for the very buffer that `items` has.
KILN_API kiln_status kiln_arrays_open_in_order(const char *path, kiln_arrays **arrays);
// Gives a part of one of the arrays, wherever that is, until the next call for them. It fails if the file has changed.
// A buffer that has data needs no `arrays`.
KILN_API kiln_status kiln_arrays_fetch(kiln_arrays *arrays, const kiln_buffer *array, size_t offset, size_t bytes,
                                       void **data);
KILN_API void kiln_arrays_free(kiln_arrays *arrays);  // accepts NULL
// Refuses an array that kiln_context_run would feed as it is, but that plainly did not come from the preprocessing that
// the engine was given. Verification and calibration make the same check.
KILN_API kiln_status kiln_array_check_range(const kiln_engine *engine, const kiln_buffer *array);

// Writes a .npz file piece by piece, in constant memory. Nothing appears at `path` before kiln_npz_finish.
typedef struct kiln_npz kiln_npz;
KILN_API kiln_status kiln_npz_create(const char *path, kiln_npz **npz);
// Starts the array `name`, or extends it along its first axis.
KILN_API kiln_status kiln_npz_append(kiln_npz *npz, const char *name, const kiln_buffer *rows);
KILN_API kiln_status kiln_npz_finish(kiln_npz *npz);
KILN_API void kiln_npz_close(kiln_npz *npz);  // accepts NULL

// ---- JPEG, PNG, BMP and PNM

// Non-zero when the file starts as one of them does.
KILN_API int kiln_is_image_file(const char *path);
// Gives upright grey or RGB pixels of the file's own depth, without any alpha channel. Any thread may call it.
KILN_API kiln_status kiln_image_read(const char *path, kiln_frame *image);
KILN_API void kiln_image_free(kiln_frame *image);  // accepts a zeroed frame
// Takes 8-bit grey or RGB pixels in host memory, and a short comment in ASCII.
KILN_API kiln_status kiln_image_write_png(const char *path, const kiln_frame *image, const char *comment);
// Non-zero when that function wrote the file, with a comment that starts so.
KILN_API int kiln_png_has_comment(const char *path, const char *start);

// A zeroed list is empty.
typedef struct kiln_image_list {
  char **paths;
  size_t count, capacity;
} kiln_image_list;

// Appends a file as it is, or the images in and below a folder, in the byte order of their names. An image is a file
// with an image's extension or content; hidden files are passed over. A folder without any is an error.
KILN_API kiln_status kiln_image_list_add(kiln_image_list *list, const char *path);
KILN_API void kiln_image_list_free(kiln_image_list *list);

#ifdef __cplusplus
}
#endif
#endif
