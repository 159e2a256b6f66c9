#pragma once

#include "profile/recorder.h"
#include "trace/trace.h"

namespace eagervm::trace {

// Takes what `recorder` has gathered since the last call. With `all` that includes the unfinished
// instructions, without their later times, and there may be no further call.
Trace Decode(internal::Recorder& recorder, int rank, bool all);

}  // namespace eagervm::trace
