// Runs on raw frames from standard input, answering each at once.
#include <errno.h>
#include <fcntl.h>
#include <kiln/unstable/frames.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "run/run.h"

enum { LONGEST_SIDE = 16384, PIPE_BYTES = 1 << 20 };

// With ffmpeg's names beside ours.
static const struct {
  const char *name, *other_name;
  kiln_pixels pixels;
  size_t bits;
} formats[] = {{"grey", "gray", KILN_GREY, 8},
               {"rgb", "rgb24", KILN_RGB, 24},
               {"bgr", "bgr24", KILN_BGR, 24},
               {"rgba", "rgb0", KILN_RGBA, 32},
               {"nv12", "nv12", KILN_NV12, 12}};

static Exit parse_stream(const char *text, kiln_frame *frame, size_t *bytes) {
  char *end;
  const long width = strtol(text, &end, 10), height = *end == 'x' ? strtol(end + 1, &end, 10) : 0;
  if (width < 1 || height < 1 || *end != ':')
    return misuse("--stream takes WxH:FORMAT, as in 1280x720:bgr, not '%s'", text);
  if (width > LONGEST_SIDE || height > LONGEST_SIDE)
    return misuse("--stream takes sides of up to %d pixels", LONGEST_SIDE);
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    if (strcasecmp(end + 1, formats[i].name) != 0 && strcasecmp(end + 1, formats[i].other_name) != 0) continue;
    if (formats[i].pixels == KILN_NV12 && (width % 2 || height % 2))
      return misuse("nv12 frames have an even width and height");
    *frame = (kiln_frame){sizeof *frame, NULL, (int32_t)width, (int32_t)height, .pixels = formats[i].pixels};
    *bytes = (size_t)width * (size_t)height * formats[i].bits / 8;
    return EXIT_OK;
  }
  return misuse("--stream takes the format grey, rgb, bgr, rgba or nv12, not '%s'", end + 1);
}

// Stops short at the end of the input and at a signal. The wait is bounded, since a signal that comes just before it,
// or goes to another thread, does not wake it.
static Exit read_frame(uint8_t *pixels, size_t bytes, size_t *got) {
  enum { WAIT_MS = 100 };
  for (*got = 0; *got < bytes && !console_interrupted();) {
    if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, WAIT_MS) <= 0) continue;
    const ssize_t part = read(STDIN_FILENO, pixels + *got, bytes - *got);
    if (part == 0) break;
    if (part < 0 && errno != EINTR && errno != EAGAIN)
      return failure("cannot read standard input: %s", strerror(errno));
    if (part > 0) *got += (size_t)part;
  }
  return EXIT_OK;
}

static Exit run_frames(Run *run, kiln_frame frame, void *pixels, size_t bytes) {
  frame.data = pixels;
  for (int64_t number = 0;; number++) {
    size_t got;
    TRY(read_frame(pixels, bytes, &got));
    if (console_interrupted()) return EXIT_OK;
    if (got == 0) return number ? EXIT_OK : failure("standard input held no frames");
    if (got < bytes) {
      console_error(
          "standard input ended %zu bytes into frame %lld, which needs %zu; check the size and format of --stream", got,
          (long long)number, bytes);
      run->incomplete = true;
      return EXIT_OK;
    }
    TRY(check(kiln_context_run_frame(run->context, &frame, NULL, 1, run->outputs, run->results.output_count)));
    TRY(results_add(&run->results, run->outputs, 1, (Origins){NULL, {NULL, number}}));
    if (fflush(stdout) != 0) return EXIT_FAILED;  // which main reports
  }
}

Exit run_stream(Run *run) {
  kiln_frame frame;
  size_t bytes;
  TRY(parse_stream(text_of(run->arguments, FLAG_STREAM), &frame, &bytes));
  if (isatty(STDIN_FILENO)) return misuse("--stream reads frames from a pipe or a file, not from the terminal");
  run_offer_frame(run, &frame);
  TRY(run_start(run, 1));
  // Say now, and not when the first frame comes, that the model cannot take frames.
  kiln_preprocessor *preprocessor;
  if (kiln_preprocessor_create(run->engine, &preprocessor) != KILN_OK) return run_failure(run->arguments->model);
  kiln_preprocessor_close(preprocessor);
  fcntl(STDIN_FILENO, F_SETPIPE_SZ, PIPE_BYTES);  // fewer wake-ups for each frame, where the system allows it
  console_catch_endings();
  void *pixels = allocate(bytes, 1);
  const Exit status = run_frames(run, frame, pixels, bytes);
  free(pixels);
  return status;
}
