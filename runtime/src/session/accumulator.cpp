#include "session/accumulator.h"

#include "session/context.h"
#include "zero/param_registry.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_div.h>
#include <c10/core/GradMode.h>

#include <utility>

namespace mezzo::detail::session {
namespace {

bool was_cleared(const at::Tensor& gradient, int64_t version) {
  if (!gradient.defined()) return true;
  return gradient._version() != version && !gradient.to_dense().any().item<bool>();
}

/// Autograd can give two leaves views of one buffer, and the program may hold a gradient too.
bool has_one_owner(const at::Tensor& gradient) {
  return gradient.layout() == c10::kStrided && !gradient.requires_grad() &&
         gradient.use_count() == 1 && gradient.storage().use_count() == 1 &&
         gradient.is_non_overlapping_and_dense();
}

/// LibTorch adds sparse to dense, but not dense to sparse. The model may also have moved.
at::Tensor plus(const at::Tensor& sum, const at::Tensor& gradient) {
  const at::Tensor moved = sum.to(gradient.device());
  return moved.is_sparse() ? gradient + moved : moved + gradient;
}

}  // namespace

void Accumulator::add(const std::vector<at::Tensor>& parameters, bool takes) {
  const c10::NoGradGuard no_grad;
  std::vector<at::Tensor> sums, terms;
  for (const at::Tensor& parameter : shards_.add(parameters, takes)) {
    if (at::Tensor* next = next_sums_.find(parameter)) {
      set_sum(parameter, *next);
      next_sums_.erase(parameter);
      continue;
    }
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    at::Tensor& sum = sums_[parameter];
    if (!sum.defined()) {
      sum = takes && has_one_owner(gradient) ? gradient : gradient.clone();
    } else if (sum.is_sparse() || gradient.is_sparse() || sum.device() != gradient.device()) {
      sum = plus(sum, gradient);
    } else {
      sums.push_back(sum);
      terms.push_back(gradient);
    }
    if (takes) gradient.reset();
  }
  if (!sums.empty()) at::_foreach_add_(sums, terms);
}

void Accumulator::move_to_grads(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : shards_.move_to_grads(parameters)) {
    at::Tensor* sum = sums_.find(parameter);
    if (sum == nullptr || parameter.grad().defined()) continue;
    parameter.mutable_grad() = std::move(*sum);
    sums_.erase(parameter);
  }
}

void Accumulator::complete(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> open, wholes;
  for (const at::Tensor& parameter : shards_.complete(parameters)) {
    next_sums_.erase(parameter);
    if (previews_.find(parameter) == nullptr) open.push_back(parameter);
  }
  add(open, /*takes=*/true);
  move_to_grads(open);
  forget(parameters);
  for (const at::Tensor& parameter : open) {
    if (divisor_ != 1 && parameter.grad().defined()) wholes.push_back(parameter.grad());
  }
  if (!wholes.empty()) at::_foreach_div_(wholes, divisor_);
}

void Accumulator::forget(const std::vector<at::Tensor>& parameters) {
  shards_.forget(parameters);
  for (const at::Tensor& parameter : parameters) {
    sums_.erase(parameter);
    next_sums_.erase(parameter);
    previews_.erase(parameter);
  }
}

at::Tensor Accumulator::sum_and_gradient_of(const at::Tensor& parameter) {
  const c10::NoGradGuard no_grad;
  const at::Tensor sum = sum_of(parameter);
  const at::Tensor& gradient = parameter.grad();
  if (sum.defined() && gradient.defined()) return plus(sum, gradient);
  if (sum.defined()) return sum.clone();
  return gradient.defined() ? gradient.clone() : at::Tensor();
}

void Accumulator::snapshot(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : shards_.snapshot(parameters)) {
    if (!parameter.grad().defined() || next_sums_.find(parameter) != nullptr) continue;
    next_sums_[parameter] = sum_and_gradient_of(parameter);
  }
}

void Accumulator::preview(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : shards_.preview(parameters)) {
    if (previews_.find(parameter) != nullptr) continue;
    const at::Tensor total = sum_and_gradient_of(parameter);
    if (!total.defined()) continue;
    parameter.mutable_grad() = total.div_(divisor_);
    previews_[parameter] = total._version();
  }
}

std::vector<at::Tensor> Accumulator::reopen() {
  const c10::NoGradGuard no_grad;
  std::vector<at::Tensor> overflowed = shards_.reopen();
  previews_.for_each([&](const at::Tensor& parameter, int64_t version) {
    const at::Tensor sum = sum_of(parameter);
    if (!was_cleared(parameter.grad(), version)) {
      // The gradient now stands for all the micro-batches.
      parameter.grad().mul_(divisor_);
      sums_.erase(parameter);
    } else if (sum.defined() && !sum.to_dense().isfinite().all().item<bool>()) {
      overflowed.push_back(parameter);
    }
  });
  previews_ = {};
  next_sums_ = {};
  return overflowed;
}

at::Tensor Accumulator::sum_of(const at::Tensor& parameter) {
  const at::Tensor* sum = sums_.find(parameter);
  return sum != nullptr ? *sum : shards_.sum_of(parameter);
}

void Accumulator::set_sum(const at::Tensor& parameter, const at::Tensor& sum) {
  if (zero::is_sharded(context_, parameter)) return shards_.set_sum(parameter, sum);
  sums_.erase(parameter);
  if (sum.defined()) sums_[parameter] = sum.to(parameter.device());
}

}  // namespace mezzo::detail::session
