#!/bin/sh
# Makes the plans that every later version must open, from the repository's root. A plan that has been released is never
# made again: a new format gets new files beside these.
set -e
for precision in fp32 fp16 int8; do
  build/kiln build demo/fashion.h5 --device cpu --tune none --precision $precision --preprocess tf \
    --labels demo/labels.txt --calibrate demo/images -o tests/precision/plans/format1-$precision.plan
done
cp demo/expected.npz tests/precision/plans/format1-expected.npz
