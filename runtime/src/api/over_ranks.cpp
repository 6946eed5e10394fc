#include "mezzo/over_ranks.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "api/context.h"
#include "api/own_connection.h"
#include "distributed/collectives.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail {

std::vector<Parcel> Parcel::of_ranks(const char* call) const {
  Context& context = current_context();
  require_own_connection(context, call);
  const compat::PlainOps plain;
  const std::string activity = std::string("is in ") + call;
  const std::vector<int64_t> sizes =
      distributed::values_of_ranks(context, activity, {static_cast<int64_t>(bytes_.size())});
  const at::Tensor padded = at::zeros({*std::max_element(sizes.begin(), sizes.end())}, c10::kByte);
  std::copy(bytes_.begin(), bytes_.end(), static_cast<char*>(padded.data_ptr()));
  const at::Tensor rows = distributed::tensors_of_ranks(context, activity, padded);
  std::vector<Parcel> all(sizes.size());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].bytes_.assign(static_cast<const char*>(rows.const_data_ptr()) + i * padded.numel(),
                         sizes[i]);
  }
  return all;
}

const char* Parcel::next(size_t count) {
  if (count > bytes_.size() - taken_)
    throw Error("the ranks combine variables of different types. All must make the same calls.");
  return bytes_.data() + std::exchange(taken_, taken_ + count);
}

void Parcel::put(const at::Tensor& tensor) {
  put(tensor.defined());
  if (!tensor.defined()) return;
  const compat::PlainOps plain;
  const at::Tensor values =
      at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach().to_dense());
  put(std::tuple(tensor.sizes().vec(), tensor.scalar_type(), tensor.is_cuda()));
  bytes_.append(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
}

void Parcel::take(at::Tensor& tensor) {
  if (!take<bool>()) return;
  const auto [sizes, type, is_cuda] =
      take<std::tuple<std::vector<int64_t>, c10::ScalarType, bool>>();
  const compat::PlainOps plain;
  tensor = at::empty(sizes, type);
  std::copy_n(next(tensor.nbytes()), tensor.nbytes(), static_cast<char*>(tensor.data_ptr()));
  if (is_cuda) tensor = tensor.to(mezzo::device(c10::kCUDA));
}

at::Tensor merge_tensors(const at::Tensor& own, const at::Tensor& other, Merge how) {
  if (!own.defined() || !other.defined()) return own.defined() ? own : other;
  const compat::PlainOps plain;
  // Not in place: `total = total + counts` may give a total another shape, type or device.
  at::Tensor theirs = other.to(own.device());
  if (how == Merge::add) return own + theirs;
  if (how == Merge::subtract) return own - theirs;
  if (how == Merge::max) return own.maximum(theirs);
  if (how == Merge::min) return own.minimum(theirs);
  if (own.sizes() != theirs.sizes() || own.dtype() != theirs.dtype()) return theirs;
  own.variable_data().copy_(theirs);
  return own;
}

at::Tensor join_rows(const std::vector<at::Tensor>& parts) {
  const compat::PlainOps plain;
  std::vector<at::Tensor> present;
  for (const at::Tensor& part : parts) {
    if (!part.defined()) continue;
    if (part.dim() == 0) {
      throw Error(
          "mezzo::RowsOverRanks was given a tensor with no dimensions.\nUse mezzo::ListOverRanks "
          "for a list with a tensor for each example.");
    }
    present.push_back(part);
  }
  return present.empty() ? at::Tensor() : at::cat(present);
}

void require_growth(bool has_only_grown, const char* call) {
  if (has_only_grown) return;
  throw Error(std::string(call) +
              "'s list has become shorter.\nMake it after the list is cleared.");
}

}  // namespace mezzo::detail
