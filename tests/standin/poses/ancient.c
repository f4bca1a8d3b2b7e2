// A driver for CUDA 9.0, which is too old for Kiln.
#include "standin/standin.h"

const Pose pose = {"stand-in for an old driver", 9000, 62, 2, 48 << 10, 64 << 10, 32768, {50, 60}};
