#include "counter.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

using Names = std::set<std::string>;

const Names kProducts{"mm",
                      "addmm",
                      "bmm",
                      "baddbmm",
                      "addbmm",
                      "mv",
                      "addmv",
                      "dot",
                      "_addmm_activation",
                      "_convolution",
                      "convolution_backward",
                      "_scaled_dot_product_flash_attention_for_cpu",
                      "_scaled_dot_product_flash_attention_for_cpu_backward"};
// Their kernels serve every device. Any other op with no kernel for the CPU only calls other ops.
const Names kSharedKernels{"copy_", "_convolution", "convolution_backward"};
const Names kNoWork{
    "empty", "empty_strided", "resize_", "set_", "is_set_to", "_local_scalar_dense", "_efficientzerotensor"};

// These say how much of its argument `self` an op touches.
const Names kNeverReadsSelf{"copy_",
                            "fill_",
                            "zero_",
                            "bernoulli_",
                            "normal_",
                            "uniform_",
                            "random_",
                            "nll_loss_backward",
                            "max_pool2d_with_indices_backward",
                            "avg_pool2d_backward",
                            "_adaptive_avg_pool2d_backward"};
const Names kIndexesSelf{"index",       "index_select",     "gather",   "nll_loss_forward", "index_add_",
                         "index_copy_", "_index_put_impl_", "scatter_", "scatter_add_"};

constexpr std::string_view kOwnKernel = "mezzo::kernel::";

struct Count {
  int64_t launches = 0, bytes = 0;
};

std::atomic<bool> counting = false;
std::atomic<bool> inWidenedProduct = false;
// The outermost op that is running. It is not the thread's own, since a kernel may call ops from its workers.
std::atomic<const std::string*> running = nullptr;
std::mutex mutex;
std::map<std::pair<std::string, std::string>, Count> counts;

void add(const std::string& kind, const std::string& name, int64_t launches, int64_t bytes) {
  const std::lock_guard lock(mutex);
  Count& count = counts[{kind, name}];
  count.launches += launches;
  count.bytes += bytes;
}

// Asking for a tensor's storage or its pointer would materialize a lazy one, so this uses only its shape.
int64_t distinctElements(const at::Tensor& tensor) {
  int64_t elements = tensor.numel() > 0 ? 1 : 0;
  for (int64_t i = 0; i < tensor.dim(); ++i) elements *= tensor.stride(i) == 0 ? 1 : tensor.size(i);
  return elements;
}

// What one call reads, or what it writes. A tensor that is given twice counts once.
class Operands {
 public:
  void add(const c10::IValue& value) {
    if (value.isList()) {
      for (const c10::IValue& each : value.toListRef()) add(each);
    } else if (value.isTensor() && value.toTensor().defined()) {
      const at::Tensor& tensor = value.toTensor();
      if (!contains(tensor)) tensors_.push_back(tensor);
    }
  }

  // Of the tensor `part`, only `most` elements count.
  int64_t bytes(const at::Tensor& part, int64_t most) const {
    int64_t total = 0;
    for (const at::Tensor& each : tensors_) {
      const int64_t elements = distinctElements(each);
      total += (each.is_same(part) ? std::min(elements, most) : elements) * each.element_size();
    }
    return total;
  }

  int64_t mostElementsBeside(const at::Tensor& part) const {
    int64_t most = 0;
    for (const at::Tensor& each : tensors_) most = std::max(most, each.is_same(part) ? 0 : each.numel());
    return most;
  }

  std::string types() const {
    Names names;
    for (const at::Tensor& each : tensors_) {
      if (each.dim() > 0) names.insert(c10::toString(each.scalar_type()));
    }
    return c10::Join(",", names);
  }

 private:
  bool contains(const at::Tensor& tensor) const {
    return std::any_of(tensors_.begin(), tensors_.end(), [&](const at::Tensor& each) { return each.is_same(tensor); });
  }

  std::vector<at::Tensor> tensors_;
};

// Gives a product fp32 copies of its bf16 arguments, and rounds its results. A CPU without bf16 instructions would
// take an hour for the zoo, in other kernels that make other copies.
class Widened {
 public:
  Widened(const c10::OperatorHandle& op, torch::jit::Stack& stack) : op_(op), stack_(stack) {
    const bool wasCounting = counting.exchange(false);
    const auto& arguments = op.schema().arguments();
    for (size_t i = 0; i < arguments.size(); ++i) {
      c10::IValue& value = torch::jit::peek(stack, i, arguments.size());
      if (!value.isTensor() || value.toTensor().scalar_type() != at::kBFloat16) continue;
      if (arguments[i].alias_info() != nullptr) target_ = value.toTensor();
      value = widen(value.toTensor());
      hasWidened_ = true;
    }
    counting = wasCounting;
  }

  bool hasWidened() const { return hasWidened_; }

  void roundResults() {
    const bool wasCounting = counting.exchange(false);
    const auto& results = op_.schema().returns();
    for (size_t i = 0; hasWidened_ && i < results.size(); ++i) {
      at::Tensor& result = torch::jit::peek(stack_, i, results.size()).toTensor();
      if (!result.defined() || results[i].name() == "logsumexp") continue;
      result = target_.defined() ? target_.resize_as_(result).copy_(result) : result.to(at::kBFloat16);
    }
    counting = wasCounting;
  }

 private:
  // Keeps the strides, on which a product's copies depend.
  static at::Tensor widen(const at::Tensor& tensor) {
    int64_t span = 1;
    for (int64_t i = 0; i < tensor.dim(); ++i) span += (tensor.size(i) - 1) * tensor.stride(i);
    const at::Tensor all = tensor.as_strided({tensor.numel() > 0 ? span : 0}, {1});
    return all.to(at::kFloat).as_strided(tensor.sizes(), tensor.strides());
  }

  const c10::OperatorHandle& op_;
  torch::jit::Stack& stack_;
  at::Tensor target_;
  bool hasWidened_ = false;
};

// Takes the place of an op's CPU kernel, so it sees all that reaches the backend, whatever keys the thread has.
class CountedKernel : public c10::OperatorKernel {
 public:
  CountedKernel(const c10::OperatorHandle& op, std::string name)
      : kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)), name_(std::move(name)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    if (!counting) return run(op, keys, stack);
    const std::string* outer = nullptr;
    if (running.compare_exchange_strong(outer, &name_)) {
      const auto end = c10::make_scope_exit([] { running = nullptr; });
      const auto [bytes, types] = measure(op, keys, stack);
      if (bytes > 0) add(kProducts.count(name_) > 0 ? "product" : "other", name_ + types, 1, bytes);
    } else if (name_ == "copy_" && kProducts.count(*outer) > 0) {
      const int64_t bytes = measure(op, keys, stack).first;
      add("copy", "copy_ in " + *outer, 0, inWidenedProduct ? bytes / 2 : bytes);
    } else {
      kernel_.callBoxed(op, keys, stack);
    }
  }

 private:
  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    if (kProducts.count(name_) == 0) return kernel_.callBoxed(op, keys, stack);
    Widened widened(op, *stack);
    const bool outer = inWidenedProduct.exchange(inWidenedProduct || widened.hasWidened());
    kernel_.callBoxed(op, keys, stack);
    inWidenedProduct = outer;
    widened.roundResults();
  }

  // Runs the kernel, and returns its bytes and their types.
  std::pair<int64_t, std::string> measure(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                          torch::jit::Stack* stack) const {
    const auto& arguments = op.schema().arguments();
    Operands read, written;
    at::Tensor self;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::IValue& value = torch::jit::peek(*stack, i, arguments.size());
      const bool isSelf = arguments[i].name() == "self" && value.isTensor();
      if (isSelf) self = value.toTensor();
      if (!arguments[i].is_out() && (!isSelf || kNeverReadsSelf.count(name_) == 0)) read.add(value);
      if (arguments[i].alias_info() != nullptr && arguments[i].alias_info()->isWrite()) written.add(value);
    }
    run(op, keys, stack);
    for (const c10::IValue& result : torch::jit::last(*stack, op.schema().returns().size())) written.add(result);

    if (kIndexesSelf.count(name_) == 0) self.reset();
    const int64_t indexed = std::max(read.mostElementsBeside(self), written.mostElementsBeside(self));
    return {read.bytes(self, indexed) + written.bytes(self, indexed), " " + read.types() + " -> " + written.types()};
  }

  c10::SafeKernelFunction kernel_;
  std::string name_;
};

bool isView(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return !results.empty() && results[0].alias_info() != nullptr && !results[0].alias_info()->isWrite();
}

std::unique_ptr<at::ObserverContext> onUserEvent(const at::RecordFunction& event) {
  const std::string name = event.name();
  if (counting && name.rfind(kOwnKernel, 0) == 0) {
    TORCH_CHECK(event.inputs().size() == 1 && event.inputs()[0].isInt(), name,
                " must give its bytes as its only input");
    const std::string kernel = name.substr(kOwnKernel.size());
    const char* kind = kernel == "attention" ? "product" : "other";
    add(kernel == "rescale" ? "update" : kind, name, 1, event.inputs()[0].toInt());
  }
  return nullptr;
}

// LibTorch warns when a kernel is replaced.
struct NoWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void install() {
  NoWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard quiet(&handler);
  // Never destroyed, since ops may still run while the program exits.
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
  for (const c10::OperatorName& full : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(full);
    if (!op || full.getNamespace() != "aten") continue;
    const std::string name = full.name.substr(full.name.rfind(':') + 1);
    const bool hasKernel = op->hasKernelForDispatchKey(c10::DispatchKey::CPU) || kSharedKernels.count(name) > 0;
    if (!hasKernel || kNoWork.count(name) > 0 || isView(op->schema())) continue;
    library->impl(c10::toString(full).c_str(),
                  torch::CppFunction::makeFromBoxedFunctor(std::make_unique<CountedKernel>(*op, name)));
  }
  at::addGlobalCallback(
      at::RecordFunctionCallback(onUserEvent).needsInputs(true).scopes({at::RecordScope::USER_SCOPE}));
}

}  // namespace

void setCounting(bool on) {
  static std::once_flag installed;
  std::call_once(installed, install);
  counting = on;
}

void countKernel(const char* name, int64_t bytes) { add("other", name, 1, bytes); }

void printCounts() {
  std::vector<std::pair<std::pair<std::string, std::string>, Count>> rows(counts.begin(), counts.end());
  std::stable_sort(rows.begin(), rows.end(),
                   [](const auto& a, const auto& b) { return a.second.bytes > b.second.bytes; });
  for (const auto& [key, count] : rows) {
    std::printf("%-8s %5ld %12ld %s\n", key.first.c_str(), count.launches, count.bytes, key.second.c_str());
  }
  std::fflush(stdout);
}
