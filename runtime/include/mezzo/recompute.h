// Activation checkpointing: memory for time.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <torch/nn/module.h>

#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "mezzo/export.h"
#include "mezzo/shared.h"
#include "mezzo/upcast.h"

namespace mezzo {
namespace detail {

namespace recompute {
class Recording;
}  // namespace recompute

/// Notes what a replay needs. The call comes between the constructor and finish().
class MEZZO_API Recorder {
 public:
  /// `module` is null unless the body is one.
  Recorder(std::vector<at::Tensor> arguments, const torch::nn::Module* module);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Returns `results` with a history that holds no activation, and calls `replay` for them.
  /// `arguments` are as the call left them.
  std::vector<at::Tensor> finish(std::vector<at::Tensor> results,
                                 const std::vector<at::Tensor>& arguments,
                                 std::function<std::vector<at::Tensor>()> replay);

 private:
  std::unique_ptr<recompute::Recording> recording_;
};

template <class Value>
std::vector<at::Tensor> tensors_in(Value& value) {
  std::vector<at::Tensor> tensors;
  EachTensor::apply(value, [&](at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

template <class Body, class Arguments>
auto recomputed(Body body, const torch::nn::Module* module, Arguments arguments) {
  if (!c10::GradMode::is_enabled()) return std::apply(body, arguments);
  const auto kept = std::make_shared<std::pair<Body, Arguments>>(std::move(body), arguments);
  Recorder recorder(tensors_in(arguments), module);
  auto result = std::apply(kept->first, arguments);
  std::vector<at::Tensor> results =
      recorder.finish(tensors_in(result), tensors_in(arguments), [kept] {
        Arguments copies = kept->second;
        auto replayed = std::apply(kept->first, copies);
        return tensors_in(replayed);
      });
  auto next = results.begin();
  EachTensor::apply(result, [&](at::Tensor& tensor) { tensor = std::move(*next++); });
  return result;
}

}  // namespace detail

/// Returns `body(arguments...)` without keeping its activations. The backward pass calls it again,
/// with the same random numbers and precision. `body` may be a module, whose `forward` is called.
///
/// The body and the arguments are copied, so pass tensors as arguments and capture no local
/// variable by reference.
template <class Body, class... Arguments>
auto checkpoint(Body&& body, Arguments&&... arguments) {
  std::tuple<std::decay_t<Arguments>...> copies(std::forward<Arguments>(arguments)...);
  if constexpr (std::is_base_of_v<torch::nn::Module, detail::Pointee<Body>>) {
    const auto module = detail::share(std::forward<Body>(body));
    const auto forward = [module](auto&... each) { return module->forward(each...); };
    return detail::recomputed(forward, module.get(), std::move(copies));
  } else {
    return detail::recomputed(std::forward<Body>(body), nullptr, std::move(copies));
  }
}

}  // namespace mezzo
