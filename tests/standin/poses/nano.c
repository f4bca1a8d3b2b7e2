// A Jetson Nano with CUDA 10.2. The linker hides the entry points of later versions.
#include "standin/standin.h"

const Pose pose = {"stand-in for a Jetson Nano", 10020, 53, 1, 48 << 10, 64 << 10, 32768, {50, 53, 60, 70, 75}, true};
