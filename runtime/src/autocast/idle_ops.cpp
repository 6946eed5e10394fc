#include "autocast/idle_ops.h"

#include <ATen/ops/add_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/linear_ops.h>
#include <ATen/ops/matmul_ops.h>
#include <ATen/ops/mm_ops.h>
#include <torch/library.h>

#include <set>

#include "autocast/context.h"
#include "autocast/dispatch.h"
#include "autocast/op_rules.h"
#include "autocast/precision/worth.h"
#include "env/entry.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/dispatcher.h"

namespace mezzo::detail::autocast {
namespace {

bool concerns_idle_region(const c10::OperatorHandle& op) {
  if (!op.hasSchema()) return false;
  const c10::FunctionSchema& schema = op.schema();
  return schema.is_mutable() || rule_for(schema.name(), schema.overload_name()) == Rule::lower ||
         schema.argumentIndexWithName("running_mean");
}

bool are_fp32(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == c10::kFloat && b.scalar_type() == c10::kFloat;
}

template <class... Rest>
bool is_small_product(const at::Tensor& a, const at::Tensor& b, const Rest&... /*rest*/) {
  return are_fp32(a, b) && is_plainly_too_small(a, b);
}

bool is_small_addmm(const at::Tensor& /*bias*/, const at::Tensor& a, const at::Tensor& b,
                    const at::Scalar& /*beta*/, const at::Scalar& /*alpha*/) {
  return is_small_product(a, b);
}

template <class Option>
bool writes_no_buffer(const at::Tensor& written, const at::Tensor& source,
                      const Option& /*option*/) {
  Context& context = env::entry_context<Context>();
  return are_fp32(written, source) &&
         (!context.buffer_journal.has_buffers() || written.requires_grad());
}

/// An unboxed kernel that redispatches at once if `PassesOn` holds. For the commonest ops, boxing
/// the arguments would cost more than everything else that an idle region does.
template <class Op, auto PassesOn, class Signature = typename Op::schema>
struct Unboxed;

template <class Op, auto PassesOn, class Result, class... Arguments>
struct Unboxed<Op, PassesOn, Result(Arguments...)> {
  static Result run(c10::DispatchKeySet keys, Arguments... arguments) {
    if (PassesOn(arguments...)) {
      return Op::redispatch(
          keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kIdleRegionKey),
          arguments...);
    }
    static const c10::OperatorHandle op =
        c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name);
    return compat::BoxedCall<Result(Arguments...)>::call(
        c10::BoxedKernel::makeFromFunction<&run_in_idle_region>(), op, keys, arguments...);
  }

  static std::string add_to(torch::Library& library) {
    std::string name = c10::toString(c10::OperatorName(Op::name, Op::overload_name));
    library.impl(name.c_str(), TORCH_FN(run));
    return name;
  }
};

}  // namespace

void register_idle_ops() {
  [[maybe_unused]] static const auto* registration = [] {
    namespace ops = at::_ops;
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    auto* handles = new std::vector<c10::RegistrationHandleRAII>;
    handles->push_back(dispatcher.registerFallback(
        compat::kIdleRegionKey, c10::KernelFunction::makeFallthrough(), "mezzo"));
    static auto* library = new torch::Library(torch::Library::IMPL, "aten", compat::kIdleRegionKey,
                                              __FILE__, __LINE__);
    const std::set<std::string> unboxed{
        Unboxed<ops::addmm, is_small_addmm>::add_to(*library),
        Unboxed<ops::linear, is_small_product<std::optional<at::Tensor>>>::add_to(*library),
        Unboxed<ops::matmul, is_small_product<>>::add_to(*library),
        Unboxed<ops::mm, is_small_product<>>::add_to(*library),
        Unboxed<ops::add__Tensor, writes_no_buffer<at::Scalar>>::add_to(*library),
        Unboxed<ops::copy_, writes_no_buffer<bool>>::add_to(*library)};
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      if (!concerns_idle_region(*dispatcher.findOp(name)) || unboxed.count(c10::toString(name)) > 0)
        continue;
      handles->push_back(
          dispatcher.registerImpl(name, compat::kIdleRegionKey,
                                  c10::KernelFunction::makeFromBoxedFunction<&run_in_idle_region>(),
                                  std::nullopt, nullptr, "mezzo"));
    }
    return handles;
  }();
}

}  // namespace mezzo::detail::autocast
