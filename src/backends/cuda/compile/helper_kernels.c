// Prints the kernels that move, convert and preprocess a run's ports.
#include "backends/cuda/compile/helper_kernels.h"

#include "backends/frame.h"

enum { MOST_TRANSFER_THREADS = 512, CONVERT_THREADS = 256, FRAME_THREADS = 128 };

static void emit_grey_weights(Kernel *kernel) {
  emit(kernel, "enum { GREY_RED = %d, GREY_GREEN = %d, GREY_BLUE = %d };\n", GREY_RED, GREY_GREEN, GREY_BLUE);
}

kiln_status transfer_kernel_make(const Target *target, Kernel *kernel) {
  (void)target;
  *kernel = (Kernel){"transfer", .blocks = 1, .threads = MOST_TRANSFER_THREADS};
  for (int i = 0; i < TRANSFER_PARAMETERS; i++) kernel_scratch(kernel, 0);
  emit(kernel, "#include \"transfer.cuh\"\nKERNEL(%d, 1) { transfer(a.p0, a.p1, a.p2, a.p3, a.p4); }\n",
       MOST_TRANSFER_THREADS);
  return kernel_finish(kernel);
}

kiln_status convert_kernel_make(const Target *target, Kernel *kernel) {
  (void)target;
  *kernel = (Kernel){"convert", .blocks = 1, .threads = CONVERT_THREADS};
  for (int i = 0; i < CONVERT_PARAMETERS; i++) kernel_scratch(kernel, 0);
  emit_grey_weights(kernel);
  emit(kernel,
       "#include \"convert.cuh\"\nKERNEL(%d, 1) {\n"
       "  convert(a.p0, a.p1, (u32)(u64)a.p2, a.p3, (int)(u64)a.p4, {(u32)(u64)a.p5, {(u64)a.p6, (u64)a.p7, "
       "(u64)a.p8}});\n"
       "}\n",
       CONVERT_THREADS);
  return kernel_finish(kernel);
}

kiln_status frame_kernel_make(const Target *target, Kernel *kernel) {
  const struct {
    const char *name;
    float value;
  } reals[] = {{"WEIGHT_UNIT", WEIGHT_UNIT},   {"NV12_LUMA", NV12_LUMA},       {"NV12_RED_V", NV12_RED_V},
               {"NV12_GREEN_U", NV12_GREEN_U}, {"NV12_GREEN_V", NV12_GREEN_V}, {"NV12_BLUE_U", NV12_BLUE_U}};
  (void)target;
  *kernel = (Kernel){"frame", .blocks = 1, .threads = FRAME_THREADS};
  kernel_scratch(kernel, 0);
  for (size_t i = 0; i < COUNT_OF(reals); i++)
    emit(kernel, "#define %s %s\n", reals[i].name, float_text(reals[i].value).text);
  emit(kernel, "enum { WEIGHT_BITS = %d };\n", WEIGHT_BITS);
  emit_grey_weights(kernel);
  emit(kernel, "#include \"frame.cuh\"\nKERNEL(%d, 1) { make_input(a.p0); }\n", FRAME_THREADS);
  return kernel_finish(kernel);
}
