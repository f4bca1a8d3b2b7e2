// A user's program, also valid as C++: prints the scores of a blank image, given a plan or, with BUILDS, a model.
#include <stdio.h>
#ifdef BUILDS
#include <kiln/build.h>
#define OPEN kiln_build
#else
#include <kiln/kiln.h>
#define OPEN kiln_engine_open
#endif

int main(int count, char **words) {
  static float image[28 * 28];
  static kiln_buffer output;
  const kiln_buffer input = {image, sizeof image, KILN_FLOAT32, KILN_HOST, {4, {1, 28, 28, 1}}};
  kiln_engine *engine = NULL;
  kiln_context *context = NULL;
  if (count != 2 || OPEN(words[1], NULL, &engine) || kiln_context_create(engine, &context) ||
      kiln_context_run(context, &input, 1, &output, 1)) {
    fprintf(stderr, "%s\n", kiln_error_message());
    return 1;
  }
  for (int64_t i = 0; i < output.shape.dims[1]; i++) printf("%g\n", ((const float *)output.data)[i]);
  kiln_context_close(context);
  kiln_engine_close(engine);
  return 0;
}
