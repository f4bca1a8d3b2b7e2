// The flags.
#include "flags.h"

#include <kiln/build.h>

#define BUILD_OPTION(field) .option = offsetof(kiln_build_options, field), .in_plan = true

// clang-format off
const Flag flags[FLAG_COUNT] = {
  [FLAG_OUTPUT] = {"output", "FILE", "the file to write", .letter = 'o', .commands = FOR_BUILD | FOR_EXPORT},
  [FLAG_OPSET] = {"opset", "13|11", "ONNX's opset; 11 is for TensorRT 7 (JetPack 4.4 and 4.5)",
                  .commands = FOR_EXPORT, .syntax = SYNTAX_CHOICE},
  [FLAG_CALIBRATION_CACHE] = {"calibration-cache", "FILE", "write INT8's scales there, for TensorRT 10 and older, and "
                              "leave the ONNX file in floats", .commands = FOR_EXPORT},
  [FLAG_FEED] = {"feed", "NAME=FILE", "a .npy file for one input; repeat it for each. A lone input also takes an image",
                 .commands = FOR_RUN | FOR_VERIFY, .arity = ARITY_REPEATED},
  [FLAG_STREAM] = {"stream", "WxH:FORMAT", "read raw grey, rgb, bgr, rgba or nv12 frames from standard input, and print "
                   "a JSON line for each", .commands = FOR_RUN},
  [FLAG_SAVE] = {"save", "OUT.npz", "save the outputs under their names", .commands = FOR_RUN},
  [FLAG_SAVE_IMAGES] = {"save-images", "FOLDER", "save image-shaped outputs, such as masks, as PNG", .commands = FOR_RUN},
  [FLAG_IMAGE_RANGE] = {"image-range", "LOW,HIGH", "the values that --save-images shows as black and white (default 0,1)",
                        .commands = FOR_RUN},
  [FLAG_TOP] = {"top", "K", "show the K best classes (default 3, for an output with labels)",
                .commands = FOR_RUN, .syntax = SYNTAX_COUNT},
  [FLAG_FORMAT] = {"format", "table|json|csv", "how to print the results", .commands = FOR_RUN, .syntax = SYNTAX_CHOICE},
  [FLAG_PROFILE] = {"profile", NULL, "also time each step", .commands = FOR_BENCH},
  [FLAG_RATE] = {"rate", "FPS", "measure latency at a camera's pace, where clocks drop between frames",
                 .commands = FOR_BENCH, .syntax = SYNTAX_AMOUNT},
  [FLAG_SAMPLES] = {"samples", "N", "time N samples from host memory to host memory (default: one batch)",
                    .commands = FOR_BENCH, .syntax = SYNTAX_COUNT},
  [FLAG_SECONDS] = {"seconds", "S", "about how long to measure each row (default 1)",
                    .commands = FOR_BENCH, .syntax = SYNTAX_AMOUNT},
  [FLAG_EXPECT] = {"expect", "OUT.npz", "also compare with your own results for the same data", .commands = FOR_VERIFY},
  [FLAG_JSON] = {"json", NULL, "print JSON", .commands = FOR_INSPECT | FOR_RUN | FOR_BENCH | FOR_VERIFY},
  [FLAG_REPORT] = {"report", "FILE.html", "also write a self-contained web page, with the graph",
                   .commands = FOR_INSPECT | FOR_BENCH | FOR_VERIFY},

  [FLAG_WEIGHTS] = {"weights", "FILE", "the weights, when the architecture is a separate file",
                    .heading = "Reading the model", BUILD_OPTION(weights)},
  [FLAG_SIGNATURE] = {"signature", "NAME", "which signature of a SavedModel or a TFLite file", BUILD_OPTION(signature)},
  [FLAG_TAGS] = {"tags", "A,B", "which graph of a SavedModel", .arity = ARITY_COMMAS, BUILD_OPTION(tags)},
  [FLAG_INPUTS] = {"inputs", "A,B", "start at these layers or tensors", .arity = ARITY_COMMAS, BUILD_OPTION(inputs)},
  [FLAG_OUTPUTS] = {"outputs", "A,B", "stop at these layers or tensors", .arity = ARITY_COMMAS, BUILD_OPTION(outputs)},
  [FLAG_SHAPE] = {"shape", "NAME=NxHxWx3", "an input's whole shape; a number fixes a size, a capital leaves it free, N is the batch",
                  .arity = ARITY_REPEATED, BUILD_OPTION(shapes)},
  [FLAG_INPUT_LAYOUT] = {"input-layout", "model|nchw", "nchw takes planar images, as TensorRT pipelines supply them",
                         .syntax = SYNTAX_CHOICE, .in_plan = true, .fallback = "model"},
  [FLAG_SET] = {"set", "NAME=V[,V...]", "pin a placeholder: keep_prob=1, training=false",
                .arity = ARITY_REPEATED, BUILD_OPTION(constants)},
  [FLAG_LAYER] = {"layer", "NAME=FORMULA", "what a layer that Kiln does not know computes: 'Scale=x / 255 - 0.5'",
                  .arity = ARITY_REPEATED, BUILD_OPTION(layers)},

  [FLAG_DEVICE] = {"device", "auto|cpu|cuda[:I]", "auto takes a plan's own kind of device, else the GPU if there is one; "
                   "a named device never falls back", .heading = "The engine",
                   .option = offsetof(kiln_build_options, device)},
  [FLAG_TARGET] = {"target", "GPU[:CUDA]", "build for a GPU that is not in this machine: nano, xavier, orin or sm_NN, "
                   "as in orin:12.2", .commands = FOR_BUILD, BUILD_OPTION(target)},
  [FLAG_THREADS] = {"threads", "N", "CPU threads (default: all that are allowed)", .syntax = SYNTAX_COUNT},
  [FLAG_PRECISION] = {"precision", "fp32|fp16|int8", "default fp32; bench takes a list",
                      .syntax = SYNTAX_CHOICE, .arity = ARITY_COMMAS, .in_plan = true},
  [FLAG_BATCH] = {"batch", "1,64", "the batch sizes to tune for, or to time (default 1)",
                  .syntax = SYNTAX_COUNT, .arity = ARITY_COMMAS, .in_plan = true},
  [FLAG_SIZES] = {"sizes", "H=480,W=640", "values of the free sizes to tune for, or to time",
                  .arity = ARITY_REPEATED, BUILD_OPTION(sizes)},
  [FLAG_TUNE] = {"tune", "quick|none|full", "tuning effort (default none for run, else quick)",
                 .syntax = SYNTAX_CHOICE, .in_plan = true},
  [FLAG_WORKSPACE] = {"workspace", "SIZE", "a cap on scratch memory, such as 256M", .syntax = SYNTAX_SIZE, .in_plan = true},

  [FLAG_CALIBRATE] = {"calibrate", "DATA", "sample data: a folder of images, a .npy or a .npz file. INT8 needs it",
                      .heading = "FP16 and INT8", BUILD_OPTION(calibrate)},
  [FLAG_CALIBRATION] = {"calibration", "least-error|min-max|percentile|entropy", "how INT8 ranges are chosen",
                        .syntax = SYNTAX_CHOICE, .in_plan = true, .fallback = "least-error"},
  [FLAG_TOLERANCE] = {"tolerance", "E", "the relative error allowed against FP32", .syntax = SYNTAX_AMOUNT, .in_plan = true},
  [FLAG_KEEP_FLOAT] = {"keep-float", "A,B", "leave these layers in higher precision",
                       .arity = ARITY_COMMAS, BUILD_OPTION(keep_float)},
  [FLAG_SYMMETRIC] = {"symmetric", NULL, "give INT8 activations no zero point, as TensorRT requires", .in_plan = true},

  [FLAG_PREPROCESS] = {"preprocess", "PRESET", "how pixels were scaled in training: tf (-1 to 1), unit (0 to 1), raw (0 to "
                       "255), or Keras's torch or caffe", .heading = "Images, stored in the plan", BUILD_OPTION(preprocess)},
  [FLAG_SCALE] = {"scale", "S", "or spell it out as (pixel * S - M) / D. S may be a fraction: 1/255", BUILD_OPTION(scale)},
  [FLAG_MEAN] = {"mean", "M[,M,M]", "one number, or one for each channel of the input", BUILD_OPTION(mean)},
  [FLAG_STD] = {"std", "D[,D,D]", "likewise", BUILD_OPTION(std)},
  [FLAG_COLOUR] = {"colour", "rgb|bgr|grey", "default: grey for one channel, bgr for caffe, else rgb", BUILD_OPTION(colour)},
  [FLAG_FIT] = {"fit", "MODE", "stretch (the default), centre-crop, bottom-crop, letterbox[:LEVEL] or pad:MULTIPLE",
                BUILD_OPTION(fit), .fallback = "stretch"},
  // A plan that does not name its resize has the fallback.
  [FLAG_RESIZE] = {"resize", "MODE", "tf-bilinear (the default), pillow-bilinear (the default for ONNX), "
                   "pillow-nearest (Keras's load_img), pillow-bicubic, opencv-linear or opencv-area",
                   BUILD_OPTION(resize), .fallback = "pillow-bilinear"},
  [FLAG_LABELS] = {"labels", "[OUTPUT=]FILE", "class names, as lines, CSV, JSON, YAML or a label map; repeat it for "
                   "several outputs", .arity = ARITY_REPEATED, BUILD_OPTION(output_labels)},

  [FLAG_QUIET] = {"quiet", NULL, "show only warnings and errors", .heading = "Messages", .letter = 'q'},
  [FLAG_VERBOSE] = {"verbose", NULL, "show what each stage does", .letter = 'v'},
  [FLAG_HELP] = {"help", NULL, "show this help", .letter = 'h'},
};
// clang-format on
