// The `kiln` program: finds the command and runs it.
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "model.h"

static const Command commands[] = {
    {"inspect", FOR_INSPECT, "MODEL|PLAN", "Show the format, inputs, outputs and layers, and all that is unsupported",
     "  kiln inspect emotion.hdf5\n"
     "  kiln inspect emotion.plan --report emotion.html",
     0, command_inspect},
    {"build", FOR_BUILD, "MODEL -o PLAN", "Import, optimise, tune and check a model, and save the plan",
     "  kiln build emotion.hdf5 --precision fp16 --preprocess tf --labels labels.txt -o emotion.plan\n"
     "  kiln build dronet.json --weights dronet.h5 --preprocess unit -o dronet.plan",
     0, command_build},
    {"run", FOR_RUN, "MODEL|PLAN [FILE|FOLDER...]", "Predict from images, folders of images, arrays or a video stream",
     "  kiln run emotion.plan faces/ --format csv\n"
     "  kiln run model.h5 --feed image=x.npy --feed age=a.npy --save out.npz\n"
     "  ffmpeg -i clip.mp4 -s 640x360 -f rawvideo -pix_fmt nv12 - | kiln run dronet.plan --stream 640x360:nv12",
     SIZE_MAX, command_run},
    {"bench", FOR_BENCH, "MODEL|PLAN", "Measure time, throughput and latency",
     "  kiln bench emotion.hdf5 --precision fp32,fp16,int8 --batch 1,64\n"
     "  kiln bench emotion.plan --rate 30 --profile",
     0, command_bench},
    {"verify", FOR_VERIFY, "MODEL|PLAN [DATA]", "Measure the error against FP32, for each output and layer",
     "  kiln verify emotion.plan faces/\n"
     "  kiln verify model.h5 x.npy --expect keras.npz",
     1, command_verify},
    {"export", FOR_EXPORT, "MODEL|PLAN -o OUT.onnx|OUT.pb", "Write ONNX for TensorRT, or a frozen graph for TensorFlow",
     "  kiln export emotion.hdf5 --precision fp16 --input-layout nchw -o emotion.onnx\n"
     "  kiln export emotion.keras -o emotion.pb",
     0, command_export},
};

static Exit run_command(const Arguments *arguments) {
  if (given(arguments, FLAG_HELP)) {
    help_command(arguments->command);
    return EXIT_OK;
  }
  console_start(given(arguments, FLAG_VERBOSE) ? KILN_LOG_DEBUG
                : given(arguments, FLAG_QUIET) ? KILN_LOG_WARNING
                                               : KILN_LOG_NOTICE);
  TRY(model_check_flags(arguments));
  return arguments->command->run(arguments);
}

static Exit dispatch(int count, char **words) {
  if (count == 0) return misuse("a command is needed; 'kiln --help' lists them");
  if (strcmp(words[0], "--version") == 0) {
    printf("kiln %s\n", kiln_version());
    return EXIT_OK;
  }
  const bool wants_help =
      strcmp(words[0], "help") == 0 || strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0;
  if (wants_help && count == 1) {
    help_overview(commands, COUNT_OF(commands));
    return EXIT_OK;
  }
  const Command *command = commands;
  while (strcmp(command->name, words[wants_help]) != 0)
    if (++command == commands + COUNT_OF(commands))
      return misuse("unknown command '%s'; 'kiln --help' lists them", words[wants_help]);
  if (wants_help) {
    help_command(command);
    return EXIT_OK;
  }
  Arguments arguments;
  Exit status = arguments_parse(command, count, words, &arguments);
  if (status == EXIT_OK) status = run_command(&arguments);
  arguments_free(&arguments);
  return status;
}

int main(int count, char **words) {
  setlocale(LC_CTYPE, "");  // for the widths of characters; numbers keep their decimal point
  setvbuf(stderr, NULL, _IOLBF, 0);
  Exit status = dispatch(count - 1, words + 1);
  if ((fflush(stdout) != 0 || ferror(stdout)) && !console_interrupted())
    status = failure("cannot write to standard output: %s", strerror(errno));
  console_finish();
  return (int)status;
}
