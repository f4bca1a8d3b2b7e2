// The smallest Jetson Orin, with JetPack 5, which has CUDA 11.4.
#include "standin/standin.h"

const Pose pose = {"stand-in for a Jetson Orin", 11040, 87, 4, 163 << 10, 164 << 10, 65536, {53, 72, 75, 80, 87}, true};
