// Chooses the precision of one matrix product in a region, and runs it. To *lower* a product is to
// run it in 16 bits.
#pragma once

#include "autocast/op_arguments.h"
#include "autocast/op_traits.h"
#include "autocast/precision/fp16_range.h"

namespace mezzo::detail::autocast {

class Context;

/// Whether 16 bits are allowed here, and faster. It ignores what checks have decided.
bool could_gain(Context& context, const OpTraits& op, const OpArguments& arguments);

void run_product(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 RunOp run);

/// How many products this thread has run in 16 bits.
int64_t thread_lowerings();

/// While one lives, no thread lowers a product. `reason` is printed once, if that changes anything.
class WithoutLowering {
 public:
  explicit WithoutLowering(Context& context, const char* reason);
  WithoutLowering(const WithoutLowering&) = delete;
  WithoutLowering& operator=(const WithoutLowering&) = delete;
  ~WithoutLowering();

 private:
  Context& context_;
};

}  // namespace mezzo::detail::autocast
