#include "params/master_block.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "env/backends.h"
#include "torch_compat/views.h"

namespace mezzo::detail::params {
namespace {

at::Tensor part_of(const at::Tensor& flat, const MasterBlock::Span& span) {
  return flat.slice(0, span.begin, span.end);
}

}  // namespace

MasterBlock::MasterBlock(const at::Tensor& values, c10::ScalarType type) {
  const at::Tensor flat = at::empty({0}, values.options());
  flat.set_(values.storage(), /*storage_offset=*/0, {compat::storage_elements(values)}, {1});
  masters_ = flat.to(c10::kFloat);
  rounded_ = flat.to(type);
}

bool MasterBlock::holds(const at::Tensor& values) const {
  const at::Tensor& side = values.scalar_type() == c10::kFloat ? masters_ : rounded_;
  return values.scalar_type() == side.scalar_type() && values.is_alias_of(side) &&
         compat::storage_elements(values) == side.numel();
}

at::Tensor MasterBlock::masters_at(const at::Tensor& view) const {
  return compat::same_view_of(masters_.storage(), view, c10::kFloat);
}

at::Tensor MasterBlock::rounded_at(const at::Tensor& view) const {
  return compat::same_view_of(rounded_.storage(), view, type());
}

MasterBlock::Span MasterBlock::span_of(const at::Tensor& view) {
  if (view.numel() == 0) return {this, 0, 0};
  int64_t last = view.storage_offset();
  for (int64_t i = 0; i < view.dim(); ++i) last += (view.size(i) - 1) * view.stride(i);
  return {this, view.storage_offset(), last + 1};
}

void MasterBlock::claim(const Span& span) {
  if (span.begin == span.end) return;
  claimed_begin_ =
      claimed_begin_ == claimed_end_ ? span.begin : std::min(claimed_begin_, span.begin);
  claimed_end_ = std::max(claimed_end_, span.end);
}

void MasterBlock::watch() { agreed_ = masters_.to(type()); }

void MasterBlock::reconcile(const std::vector<Span>& spans) {
  using Launch = std::tuple<c10::DeviceType, c10::DeviceIndex, c10::ScalarType>;
  std::map<Launch, std::vector<kernels::MasterItem>> launches;
  for (const Span& span : spans) {
    MasterBlock& block = *span.block;
    const c10::Device device = block.masters_.device();
    if (!env::has_kernels(device)) {
      block.reconcile_without_kernels(span);
      continue;
    }
    launches[{device.type(), device.index(), block.type()}].push_back(
        {static_cast<float*>(compat::address_in(block.masters_, span.begin)),
         compat::address_in(block.rounded_, span.begin),
         compat::address_in(block.agreed_, span.begin), span.end - span.begin});
  }
  for (const auto& [launch, items] : launches) {
    const auto [device_type, index, type] = launch;
    env::Kernels(c10::Device(device_type, index))->reconcile(items, env::kernel_type(type));
  }
}

void MasterBlock::reconcile_without_kernels(const Span& span) {
  const at::Tensor masters = part_of(masters_, span), rounded = part_of(rounded_, span);
  const at::Tensor expected = is_watched() ? part_of(agreed_, span) : masters.to(type());
  const at::Tensor unwritten = rounded.eq(expected).logical_or(rounded.isnan() & expected.isnan());
  masters.copy_(at::where(unwritten, masters, rounded));
  rounded.copy_(masters);
  if (is_watched()) expected.copy_(rounded);
}

void MasterBlock::round(const Span& span) {
  if (is_watched()) return reconcile({span});
  part_of(rounded_, span).copy_(part_of(masters_, span));
}

void MasterBlock::agree() { part_of(agreed_, claimed()).copy_(part_of(rounded_, claimed())); }

}  // namespace mezzo::detail::params
