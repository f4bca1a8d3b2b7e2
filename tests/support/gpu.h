// Chooses the GPU for a test program: the stand-in, or the machine's own when KILN_TEST_GPU is 1.
#ifndef KILN_TESTS_SUPPORT_GPU_H
#define KILN_TESTS_SUPPORT_GPU_H

#include "standin/controls.h"

bool test_gpu_is_real(void);
// Call one of these before the first use of the CUDA backend; a process keeps the first driver that works. They turn
// Kiln's cache off unless KILN_CACHE is set. The first gives NULL for a real GPU; a pose is a file in standin/poses.
// The first also runs only the tests whose names match the pattern in KILN_TEST_FILTER, if that is set.
StandinControls *use_test_gpu(void);
StandinControls *use_standin(const char *pose);

#endif
