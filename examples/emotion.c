// The emotion of every face in a frame, as one batch. It opens a plan, so it needs only libkiln:
//   kiln build emotion.hdf5 --preprocess tf --labels labels.txt --batch 1,8 -o emotion.plan
//   ffmpeg -i group.jpg -s 1280x720 -f rawvideo -pix_fmt bgr24 - | emotion emotion.plan 310,95,200,200 720,130,180,180
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 1280, HEIGHT = 720, MOST_FACES = 64 };
static unsigned char pixels[HEIGHT][WIDTH][3];

// Here a face detector's boxes come as "X,Y,WIDTH,HEIGHT".
static int parse_box(char *text, kiln_box *box) {
  int32_t *const fields[] = {&box->x, &box->y, &box->width, &box->height};
  for (int i = 0; i < 4; i++) {
    *fields[i] = (int32_t)strtol(text, &text, 10);
    if (*text++ != (i < 3 ? ',' : '\0')) return 0;
  }
  return 1;
}

static void print_emotions(const kiln_tensor_info *info, const kiln_buffer *output) {
  const int64_t classes = output->shape.rank > 1 ? output->shape.dims[output->shape.rank - 1] : 1;
  for (int face = 0; face < output->shape.dims[0]; face++) {
    const float *scores = (const float *)output->data + face * classes;
    int best = 0;
    for (int i = 1; i < classes; i++)
      if (scores[i] > scores[best]) best = i;
    if (classes == 1 && info->label_count == 2)  // one sigmoid gives the probability of the second label
      printf("face %d: %s %.2f\n", face, info->labels[*scores > 0.5], *scores > 0.5 ? *scores : 1 - *scores);
    else if (info->label_count)
      printf("face %d: %s %.2f\n", face, info->labels[best], scores[best]);
    else
      printf("face %d: class %d %.2f\n", face, best, scores[best]);
  }
}

int main(int count, char **words) {
  kiln_box faces[MOST_FACES];
  int face_count = 0;
  while (face_count < MOST_FACES && face_count + 2 < count && parse_box(words[face_count + 2], &faces[face_count]))
    face_count++;
  if (face_count != count - 2) {
    fputs("usage: emotion PLAN X,Y,WIDTH,HEIGHT... < 1280x720 BGR frames\n", stderr);
    return 2;
  }

  kiln_engine *engine = NULL;
  kiln_context *context = NULL;
  kiln_status status = kiln_engine_open(words[1], NULL, &engine);
  if (status == KILN_OK) status = kiln_context_create(engine, &context);

  const kiln_frame frame = {sizeof frame, pixels, WIDTH, HEIGHT, .pixels = KILN_BGR};
  kiln_buffer scores = {NULL};  // the context lends the memory, for any number of faces
  while (status == KILN_OK && fread(pixels, sizeof pixels, 1, stdin) == 1) {
    status = kiln_context_run_frame(context, &frame, faces, face_count, &scores, 1);
    if (status == KILN_OK) print_emotions(kiln_engine_output(engine, 0), &scores);
  }

  if (status != KILN_OK) fprintf(stderr, "emotion: %s\n", kiln_error_message());
  kiln_context_close(context);
  kiln_engine_close(engine);
  return status != KILN_OK;
}
