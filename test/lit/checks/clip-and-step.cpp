// RUN: %convert
#include "net.h"

using nn::utils::clip_grad_norm_;

void derive(Tensor loss) { loss.backward(); }
// WARN: :[[@LINE-1]]:28: warning:

double joined(Net net, optim::SGD& sgd, std::unique_ptr<optim::Adam>& adam, double limit) {
  clip_grad_norm_(net->parameters(), 1.0);
  sgd.step();
  // FIX: {{^}}  mezzo::clip_and_step(sgd, net->parameters(), 1.0);
  // WARN: :[[@LINE-3]]:3: warning: this clip can run in the kernel of the next step; call 'mezzo::clip_and_step'
  // WARN: :[[@LINE-3]]:3: warning: a step must be skipped after an overflow; leave this one to 'mezzo::clip_and_step'
  float norm = clip_grad_norm_(net->parameters(), limit, 1);  // Both comments
  adam->step();  // stay.
  // WARN-COUNT-2: warning:
  // FIX-NEXT: {{^}}  float norm = mezzo::clip_and_step(*adam, net->parameters(), limit, 1).value();  // Both comments
  [&] { norm += clip_grad_norm_({net->fc->weight, net->fc->bias}, limit); (*adam).step(); }();
  // WARN-COUNT-2: warning:
  // FIX-NEXT: {{^}}  [&] { norm += mezzo::clip_and_step(*adam, {net->fc->weight, net->fc->bias}, limit).value(); }();
  if (limit > 0) clip_grad_norm_(net->fc->weight, limit);
  sgd.step();
  // WARN-COUNT-2: warning:
  // FIX-NEXT: {{^}}  if (limit > 0) mezzo::clip_and_step(sgd, net->fc->weight, limit);
  // FIX-NEXT: {{^}}  else mezzo::step(sgd);
  if (limit > 0) {
    clip_grad_norm_(net->parameters(), limit);
  }
  sgd.step();
  // WARN-COUNT-2: warning:
  // FIX: {{^}}    mezzo::clip_and_step(sgd, net->parameters(), limit);
  // FIX-NEXT: {{^}}  }
  // FIX-NEXT: {{^}}  else mezzo::step(sgd);
  return norm;
}

#define NOTHING_IN_THIS_BUILD

void apart(Net net, optim::SGD& sgd, std::vector<optim::SGD*> all, optim::StepLR& schedule, bool flag) {
  // FIX: void apart(
  // FIX-NOT: clip_and_step
  clip_grad_norm_(net->parameters(), 1.0);
  net->zero_grad();
  sgd.step();
  std::printf("%f", clip_grad_norm_(net->parameters(), 1.0));
  sgd.step();
  static double once = clip_grad_norm_(net->parameters(), 1.0);
  sgd.step();
  clip_grad_norm_(net->parameters(), 1.0);
  if (flag) sgd.step();
  clip_grad_norm_(net->parameters(), 1.0);
  all[0]->step();
  clip_grad_norm_(net->parameters(), 1.0);
  sgd.step([] { return Tensor(); });
  for (int i = 0; i < 2; ++i) clip_grad_norm_(net->parameters(), 1.0);
  sgd.step();
  if (flag) clip_grad_norm_(net->parameters(), 1.0); else net->zero_grad();
  sgd.step();
  if (flag) if (once > 0) clip_grad_norm_(net->parameters(), 1.0);
  sgd.step();
  clip_grad_norm_(net->parameters(), 1.0);
  NOTHING_IN_THIS_BUILD
  sgd.step();
#ifndef NO_CLIP
  clip_grad_norm_(net->parameters(), 1.0);
#endif
  sgd.step();
  // WARN-COUNT-22: warning:
  clip_grad_norm_(net->parameters(), 1.0);
  schedule.step();
  // WARN: :[[@LINE-2]]:3: warning: clipping can run on fused kernels
  clip_grad_norm_(net->parameters(), 1.0);  // NOLINT
  sgd.step();
  // WARN: :[[@LINE-1]]:3: warning: a step must be skipped after an overflow; call 'mezzo::step'
  // FIX: {{^}}  clip_grad_norm_(net->parameters(), 1.0);  //
  // FIX-NEXT: {{^}}  mezzo::step(sgd);
}
