#include "zero/duplicate_batches.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "distributed/collectives.h"
#include "env/warnings.h"
#include "zero/context.h"

namespace mezzo::detail::zero {
namespace {

int64_t bits_of(double value) {
  int64_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

}  // namespace

bool DuplicateBatchCheck::is_undecided() const {
  return context_.sync_counts.duplicate_checks_left > 0 && context_.job.is_distributed();
}

void DuplicateBatchCheck::note_gradient(const at::Tensor& gradient) {
  if (is_undecided() && !gradient_sum_.defined() && gradient.defined()) {
    gradient_sum_ = gradient.norm(1);
  }
}

void DuplicateBatchCheck::compare(const std::vector<at::Tensor>& losses) {
  if (!is_undecided()) return;
  --context_.sync_counts.duplicate_checks_left;
  double sum = gradient_sum_.defined() ? gradient_sum_.item<double>() : 0;
  const bool says_something = std::isfinite(sum) && sum != 0;
  for (const at::Tensor& loss : losses) sum += loss.detach().abs().sum().item<double>();
  std::vector<int64_t> all = distributed::values_of_ranks(context_, "is in mezzo::backward",
                                                          {says_something ? bits_of(sum) : 0});
  if (std::find(all.begin(), all.end(), 0) != all.end()) return;
  context_.sync_counts.duplicate_checks_left = 0;
  std::sort(all.begin(), all.end());
  if (std::adjacent_find(all.begin(), all.end()) == all.end() || !context_.job.is_main_rank())
    return;
  env::print_warning(
      "the ranks train on identical batches, so they only repeat each other's work. Give each its "
      "share: convert with mezzo-data-parallel, use mezzo::make_data_loader, or choose the data "
      "by mezzo::rank().");
}

}  // namespace mezzo::detail::zero
