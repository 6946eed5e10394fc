// The values of parameters and buffers, on their way to and from a checkpoint.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "checkpoint/context.h"
#include "checkpoint/manifest.h"
#include "checkpoint/tensors.h"

namespace mezzo::detail::checkpoint {

struct Weight {
  std::string name;
  at::Tensor tensor;
  bool is_parameter = true;
};
using Weights = std::vector<Weight>;

/// Equal for tied weights, whether they are one tensor or two over the same elements.
using ViewKey =
    std::tuple<const void*, c10::ScalarType, int64_t, std::vector<int64_t>, std::vector<int64_t>>;
ViewKey view_key(const at::Tensor& tensor);

/// COO `values` in the layout of a sparse `target`. For a dense one, `values` as they are.
at::Tensor in_sparse_layout_of(const at::Tensor& target, const at::Tensor& values);

/// Parameters, then buffers, by their escaped names. A tied one is there under each of its names.
Weights weights_of_model(const torch::nn::Module& model);
/// The optimizer's parameters that are not among `model`, named "#0", "#1" and so on.
Weights weights_outside(const Weights& model, const torch::optim::Optimizer* optimizer);

/// Returns the fp32 master of `tensor` if it has one, and else `tensor`.
at::Tensor precise_values(Context& context, const at::Tensor& tensor);

WeightNames store_weights(Context& context, const Weights& weights, TensorList& list);

/// Gives weight `i` the values of `values_for(i)`, in its master or shard if it has one.
void overwrite_weights(Context& context, const Weights& weights,
                       c10::function_ref<at::Tensor(size_t)> values_for);

/// Reads and checks new values, and changes nothing until they are applied.
class WeightUpdate {
 public:
  explicit WeightUpdate(Context& context) : context_(context) {}

  /// Without `strict`, names that only one side has are passed over.
  void prepare(const Weights& weights, const WeightNames& saved, TensorReader& reader, bool strict);
  void apply() const;

 private:
  Context& context_;
  std::vector<std::pair<Weight, at::Tensor>> writes_;
};

}  // namespace mezzo::detail::checkpoint
