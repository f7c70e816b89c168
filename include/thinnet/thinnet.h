/* All of thinnet. status.h has the conventions. */
#ifndef THINNET_H
#define THINNET_H

#include <thinnet/array.h>
#include <thinnet/batch.h>
#include <thinnet/channels.h>
#include <thinnet/checkpoint.h>
#include <thinnet/cluster.h>
#include <thinnet/compress.h>
#include <thinnet/context.h>
#include <thinnet/data.h>
#include <thinnet/files.h>
#include <thinnet/fit.h>
#include <thinnet/inspect.h>
#include <thinnet/job.h>
#include <thinnet/layers.h>
#include <thinnet/loss.h>
#include <thinnet/lottery.h>
#include <thinnet/metric.h>
#include <thinnet/model.h>
#include <thinnet/operators.h>
#include <thinnet/optimizer.h>
#include <thinnet/parameter.h>
#include <thinnet/preprocess.h>
#include <thinnet/profile.h>
#include <thinnet/prune.h>
#include <thinnet/quantize.h>
#include <thinnet/quantizer.h>
#include <thinnet/ranks.h>
#include <thinnet/refine.h>
#include <thinnet/snapshot.h>
#include <thinnet/status.h>
#include <thinnet/tensor.h>
#include <thinnet/trainer.h>

#endif
