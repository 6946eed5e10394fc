// RUN: %declines
// RUN: %tidy %s -- %flags -DOTHER_HALF | FileCheck %s --check-prefix=OTHER --implicit-check-not=warning:
#include "net.h"

template <bool kSteps>
void half_of_training(Net net, optim::Adam& optimizer, Tensor x) {
  auto loss = net(x).sum();
  if constexpr (kSteps) optimizer.step();
  // OTHER: :[[@LINE-1]]:25: warning: the whole program stays in fp32: no backward call
  else loss.backward();
  // WARN: :[[@LINE-1]]:8: warning: the whole program stays in fp32: no optimizer step is in sight
}

#ifdef OTHER_HALF
template void half_of_training<true>(Net, optim::Adam&, Tensor);
#else
template void half_of_training<false>(Net, optim::Adam&, Tensor);
#endif
