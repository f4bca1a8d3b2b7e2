// All the partitions of an engine, behind the backend interface.
//
// A program is only the sizes of the inputs. An executor has a dispatcher, and a runner for each partition. Its runs
// are always complete on return, and deal with their own run-time checks.
#ifndef KILN_ENGINE_PARTITIONS_EXECUTOR_H
#define KILN_ENGINE_PARTITIONS_EXECUTOR_H

#include "engine/partitions/partitions.h"

extern const Backend partitioned_backend;

// Gives a specialization of the whole, which has its sizes and their values, a program and a graph. That graph has
// nothing but the ports, and there an output whose size depends on the data is empty.
kiln_status partitions_bind(const kiln_engine *engine, Specialization *specialization);

// Says whether the next runs' inputs are generated, so that an index may be anything and a loop may be endless.
void partitions_expect_generated(Executor *executor, bool is_generated);

// A run leaves out the outputs whose size depends on the data. These two give them, until the next run.
Shape partitions_output_shape(Executor *executor, int32_t output);  // for one sample
kiln_status partitions_fetch(Executor *executor, int32_t output, Binding to);

#endif
