// A Jetson Xavier NX with JetPack 4, which has CUDA 10.2.
#include "standin/standin.h"

const Pose pose = {"stand-in for a Jetson Xavier", 10020, 72, 6, 96 << 10, 96 << 10, 65536,
                   {50, 53, 60, 70, 72, 75},       true};
