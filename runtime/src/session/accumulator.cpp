#include "session/accumulator.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_div.h>
#include <c10/core/GradMode.h>

#include <utility>

namespace mezzo::detail {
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

}  // namespace

void Accumulator::add(const std::vector<at::Tensor>& parameters, bool takes) {
  const c10::NoGradGuard no_grad;
  std::vector<at::Tensor> sums, terms;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    at::Tensor& sum = sums_[parameter];
    if (!sum.defined()) {
      sum = takes && has_one_owner(gradient) ? gradient : gradient.clone();
    } else if (sum.is_sparse() || gradient.is_sparse() || sum.device() != gradient.device()) {
      sum = sum.to(gradient.device());
      sum = sum.is_sparse() ? gradient + sum : sum + gradient;
    } else {
      sums.push_back(sum);
      terms.push_back(gradient);
    }
    if (takes) gradient.reset();
  }
  if (!sums.empty()) at::_foreach_add_(sums, terms);
}

void Accumulator::lend(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    at::Tensor* sum = sums_.find(parameter);
    if (sum == nullptr || parameter.grad().defined()) continue;
    parameter.mutable_grad() = std::move(*sum);
    sums_.erase(parameter);
  }
}

void Accumulator::complete(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> open, wholes;
  for (const at::Tensor& parameter : parameters) {
    if (completed_.find(parameter) == nullptr) open.push_back(parameter);
  }
  add(open, /*takes=*/true);
  lend(open);
  if (divisor_ == 1) return;
  for (const at::Tensor& parameter : open) {
    if (parameter.grad().defined()) wholes.push_back(parameter.grad());
  }
  if (!wholes.empty()) at::_foreach_div_(wholes, divisor_);
  for (const at::Tensor& parameter : open) {
    if (parameter.grad().defined()) completed_[parameter] = parameter.grad()._version();
  }
}

std::vector<at::Tensor> Accumulator::reopen() {
  std::vector<at::Tensor> parameters;
  bool all_cleared = true;
  completed_.for_each([&](const at::Tensor& parameter, int64_t version) {
    parameters.push_back(parameter);
    all_cleared = all_cleared && was_cleared(parameter.grad(), version);
  });
  completed_ = {};
  if (all_cleared) return parameters;
  const c10::NoGradGuard no_grad;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) parameter.grad().mul_(divisor_);
  }
  return {};
}

void Accumulator::forget(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    sums_.erase(parameter);
    completed_.erase(parameter);
  }
}

at::Tensor Accumulator::sum_of(const at::Tensor& parameter) {
  const at::Tensor* sum = sums_.find(parameter);
  return sum != nullptr ? *sum : at::Tensor();
}

void Accumulator::set_sum(const at::Tensor& parameter, const at::Tensor& sum) {
  sums_.erase(parameter);
  if (sum.defined()) sums_[parameter] = sum.to(parameter.device());
}

}  // namespace mezzo::detail
