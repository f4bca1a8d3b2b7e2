// A small sm_87 with CUDA 12.4: the default.
#include "standin/standin.h"

const Pose pose = {"stand-in for a GPU", 12040, 87, 4, 163 << 10, 164 << 10, 65536, {50, 53, 60, 70, 75, 80, 87}};
