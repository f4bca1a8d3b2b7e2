// An sm_75 that has no tensor cores.
#include "standin/standin.h"

const Pose pose = {"stand-in for a GeForce GTX 1650", 12040, 75, 14, 64 << 10, 64 << 10, 65536, {53, 72, 75, 80, 87}};
