#include "autocast/frozen_weights.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>

#include "autocast/context.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/interception.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "env/evicted_memory.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/hooked_tensor.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/raw_pointers.h"
#include "torch_compat/streams.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// Casting a smaller weight costs less than the dispatch to a proxy.
constexpr int64_t kSmallestSplit = 1 << 15;
/// By how many its fp32 reads must outnumber its 16-bit ones for a weight to be joined.
constexpr int kMostSurplusReads = 8;
/// Bounds the temporaries of splitting and joining.
constexpr int64_t kElementsAtOnce = 1 << 16;

at::Tensor elements_of(const c10::Storage& storage, c10::Device device) {
  const auto count = static_cast<int64_t>(storage.nbytes() / sizeof(float));
  return at::empty({0}, at::TensorOptions(c10::kFloat).device(device)).set_(storage, 0, {count});
}

int64_t elements_at_once(const at::Tensor& values) {
  return values.is_cpu() ? kElementsAtOnce : 256 * kElementsAtOnce;
}

/// Ties round away from zero, so that `low` fits. `high` is undefined if a value is not finite.
Halves halves_of(const at::Tensor& values, bool must_be_exact) {
  const at::Tensor high = at::empty(values.sizes(), values.options().dtype(c10::kShort));
  at::Tensor low;
  for (int64_t first = 0, step = elements_at_once(values); first < values.numel(); first += step) {
    const at::Tensor part = values.slice(0, first, first + step), bits = part.view(c10::kInt);
    const at::Tensor rest = bits.to(c10::kShort);
    if (!low.defined() && rest.any().item<bool>()) {
      if (must_be_exact) return {};
      low = high.new_zeros(high.sizes());
    }
    if (low.defined()) {
      if (!part.sum().isfinite().item<bool>()) return {};
      low.slice(0, first, first + step).copy_(rest);
    }
    high.slice(0, first, first + step).copy_((bits - rest).bitwise_right_shift_(16));
  }
  return {high.view(c10::kBFloat16), low};
}

/// The same on the host, for code that may call no op.
struct HostHalves {
  const uint16_t* high = nullptr;
  const int16_t* low = nullptr;

  void join(int64_t first, int64_t count, uint32_t* target) const {
    if (low == nullptr) {
      for (int64_t i = 0; i < count; ++i) target[i] = uint32_t{high[first + i]} << 16U;
    } else {
      for (int64_t i = 0; i < count; ++i)
        target[i] = (uint32_t{high[first + i]} << 16U) + low[first + i];
    }
  }
};

class FrozenWeight final : public compat::ProxyOwner {
 public:
  FrozenWeight(c10::Storage original, Halves halves, c10::StorageImpl& of_proxies,
               bool allows_exact_products)
      : original_(std::move(original)),
        halves_(std::move(halves)),
        allows_exact_products_(allows_exact_products),
        of_proxies_(of_proxies),
        stream_(halves_.high.device()) {
    if (!halves_.high.is_cpu()) {
      original_.set_data_ptr_noswap(at::DataPtr(nullptr, original_.device()));
      return;
    }
    on_host_.high = static_cast<const uint16_t*>(halves_.high.const_data_ptr());
    if (halves_.low.defined()) on_host_.low = halves_.low.const_data_ptr<int16_t>();
    const auto fill = [](const void* source, size_t offset, size_t bytes, void* target) {
      static_cast<const HostHalves*>(source)->join(static_cast<int64_t>(offset / sizeof(float)),
                                                   static_cast<int64_t>(bytes / sizeof(float)),
                                                   static_cast<uint32_t*>(target));
    };
    pages_.emplace(original_.mutable_data(), original_.nbytes(), fill, &on_host_);
    if (!pages_->evict()) join();
  }

  void acquire() override {
    const bool is_programs = !compat::is_runtimes_op();
    const std::lock_guard lock(mutex_);
    notice_pointer();
    if (is_programs && ++surplus_reads_ > kMostSurplusReads) join();
    if (is_split() && !scratch_.defined()) {
      scratch_ = fp32_values();
      compat::lend_memory(of_proxies_, scratch_.data_ptr(), /*has_memory=*/true);
    }
    ++users_;
  }

  void release() override {
    const std::lock_guard lock(mutex_);
    if (--users_ > 0) return;
    if (is_split()) compat::lend_memory(of_proxies_, nullptr, /*has_memory=*/false);
    scratch_.reset();
  }

  void commit() override { join(); }

  void before_pointer() override {
    const std::lock_guard lock(mutex_);
    // A kernel's other threads take the pointer too.
    if (users_ == 0) join_for_pointer();
  }

  at::Tensor rounded() override {
    const std::lock_guard lock(mutex_);
    notice_pointer();
    if (is_split() && stream_.admit_current_stream())
      compat::record_stream(halves_.high, compat::current_stream(halves_.high.device()));
    return halves_.high;
  }

  bool rounds_lookups() const override { return is_exact_; }

  Halves halves_for_product() {
    const std::lock_guard lock(mutex_);
    if (!allows_exact_products_ || !rounded().defined()) return {};
    if (halves_.low.defined() && !halves_.low.is_cpu())
      compat::record_stream(halves_.low, compat::current_stream(halves_.low.device()));
    note_product();
    return halves_;
  }

  void note_product() {
    const std::lock_guard lock(mutex_);
    surplus_reads_ = std::max(0, surplus_reads_ - 1);
  }

  /// Moves the values back to the original storage, with what an op has written.
  void join() {
    const std::lock_guard lock(mutex_);
    if (!is_split()) return;
    if (pages_) {
      pages_->restore();
      pages_.reset();
      if (scratch_.defined())
        std::memcpy(original_.mutable_data(), scratch_.const_data_ptr(), original_.nbytes());
    } else {
      const at::Tensor values = scratch_.defined() ? scratch_ : fp32_values();
      compat::move_memory(values.storage(), compat::impl_of(original_));
    }
    compat::lend_memory(of_proxies_, original_.mutable_data(), /*has_memory=*/true);
    halves_ = {};
  }

  bool has_pointer() const { return has_pointer_; }
  const c10::Storage& original() const { return original_; }

 private:
  bool is_split() const { return halves_.high.defined(); }

  void notice_pointer() {
    if (pages_ && pages_->was_touched()) join_for_pointer();
  }

  void join_for_pointer() {
    has_pointer_ = true;
    compat::note_pointer(original_);
    join();
  }

  at::Tensor fp32_values() {
    const compat::PlainOps plain;
    const at::Tensor& high = halves_.high;
    stream_.admit_current_stream();
    at::Tensor values = at::empty(high.sizes(), high.options().dtype(c10::kFloat));
    if (pages_) {
      auto* target = static_cast<uint32_t*>(values.data_ptr());
      at::parallel_for(0, values.numel(), kElementsAtOnce, [&](int64_t first, int64_t end) {
        on_host_.join(first, end - first, target + first);
      });
    } else {
      values.copy_(high);
      if (halves_.low.defined()) values.view(c10::kInt).add_(halves_.low);
    }
    return values;
  }

  /// The storage that the weight had. On the CPU it keeps its addresses.
  c10::Storage original_;
  /// Undefined once they are joined.
  Halves halves_;
  const bool is_exact_ = !halves_.low.defined();
  const bool allows_exact_products_;
  HostHalves on_host_;
  std::optional<env::EvictedMemory> pages_;
  /// The fp32 values, while ops use them.
  at::Tensor scratch_;
  /// It keeps this object alive.
  c10::StorageImpl& of_proxies_;
  compat::ProducerStream stream_;
  std::recursive_mutex mutex_;
  int users_ = 0;
  int surplus_reads_ = 0;
  std::atomic<bool> has_pointer_{false};
};

FrozenWeight* split_form_of(const at::Tensor& tensor) {
  return dynamic_cast<FrozenWeight*>(compat::owner_of(tensor));
}

void split(Context& context, params::SplitHistory& history, const at::Tensor& weight,
           const at::Tensor& view, bool is_for_lookup) {
  const compat::PlainOps plain;
  c10::Storage original = compat::storage_as_it_is(weight);
  Halves halves = halves_of(elements_of(original, weight.device()), is_for_lookup);
  if (is_for_lookup && !halves.high.defined()) {
    history.is_inexact = true;
    return;
  }
  history.uses_to_wait =
      std::exchange(history.next_wait, std::max<int64_t>(16, 4 * history.next_wait));
  if (!halves.high.defined()) return;
  intercept_proxies();
  const c10::Storage of_proxies = compat::make_proxy_storage(
      original.nbytes(), weight.device(),
      "mezzo: this frozen weight is stored in 16 bits.\nTake the pointer from the weight itself.");
  const auto frozen = std::make_shared<FrozenWeight>(
      std::move(original), std::move(halves), compat::impl_of(of_proxies),
      /*allows_exact_products=*/!context.settings().lowers_all);
  compat::set_owner(of_proxies, frozen.get(), frozen);
  compat::move_to_storage(weight, of_proxies);
  compat::move_to_storage(view, of_proxies);
}

}  // namespace

void RegionThreads::enter() {
  ++count_;
  while (is_changing_) std::this_thread::yield();
}

void RegionThreads::if_alone(c10::function_ref<void()> change) {
  if (is_changing_.exchange(true)) return;
  const auto done = c10::make_scope_exit([&] { is_changing_ = false; });
  if (count_ <= (region_depth() > 0 ? 1 : 0)) change();
}

Halves halves_for_product(const at::Tensor& tensor) {
  FrozenWeight* frozen = split_form_of(tensor);
  return frozen != nullptr ? frozen->halves_for_product() : Halves();
}

bool can_be_split(Context& context, const at::Tensor& tensor) {
  if (tensor.numel() < kSmallestSplit || tensor.requires_grad()) return false;
  const at::Tensor weight = compat::base_of(tensor);
  if (weight.requires_grad() || weight.is_inference() || weight.dim() < 2 ||
      context.settings().low_type() != c10::kBFloat16 || !env::has_kernels(weight.device()) ||
      !env::is_flat_fp32(weight, weight.device()) || tensor.scalar_type() != c10::kFloat ||
      compat::pointer_hook_of(weight) != nullptr ||
      compat::thread_keys().excluded_.has(compat::kProxyKey)) {
    return false;
  }
  const params::ParamState* state = context.params.find(weight);
  if ((state == nullptr || state->name.empty()) && !compat::looks_like_parameter(weight))
    return false;
  const c10::Storage& storage = compat::storage_as_it_is(weight);
  // The host's pages come back if a pointer is used, but not for a system call such as `write`.
  if (compat::has_given_pointer(storage)) return false;
  // An alias that is not made a proxy too would be left with no values.
  return compat::shares_storage(weight, tensor) &&
         storage.use_count() == (tensor.is_same(weight) ? 1U : 2U) &&
         compat::storage_elements(weight) == weight.numel() && env::is_librarys_memory(storage) &&
         (state == nullptr || !state->splits.has_pointer) && !compat::is_tracing() &&
         !env::is_capturing_graph(weight.device());
}

void split_if_frozen(Context& context, const at::Tensor& tensor, bool is_for_lookup) {
  const at::Tensor weight = compat::base_of(tensor);
  if (FrozenWeight* frozen = split_form_of(weight)) {
    if (!weight.requires_grad() && frozen->rounded().defined()) return frozen->note_product();
    frozen->join();
    context.params.of(weight).splits.has_pointer |= frozen->has_pointer();

    return context.region_threads.if_alone([&] { join_if_split(weight); });
  }
  if (!can_be_split(context, tensor)) return;
  context.region_threads.if_alone([&] {
    params::SplitHistory& history = context.params.of(weight).splits;
    if ((is_for_lookup && history.is_inexact) || history.uses_to_wait-- > 0) return;
    split(context, history, weight, tensor, is_for_lookup);
  });
}

void join_if_split(const at::Tensor& parameter) {
  FrozenWeight* frozen = split_form_of(parameter);
  if (frozen == nullptr) return;
  frozen->join();
  compat::move_to_storage(parameter, frozen->original());
}

void join_for_now(Context& context, const at::Tensor& parameter) {
  const FrozenWeight* frozen = split_form_of(parameter);
  if (frozen == nullptr) return;
  context.region_threads.if_alone([&] {
    params::SplitHistory& history = context.params.of(parameter).splits;
    history = {0, 0, history.is_inexact, history.has_pointer || frozen->has_pointer()};
    join_if_split(parameter);
  });
}

}  // namespace mezzo::detail::autocast
