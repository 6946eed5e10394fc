#include "mezzo/ranks.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>

#include "api/context.h"
#include "api/own_connection.h"
#include "distributed/collectives.h"
#include "mezzo/autocast.h"
#include "mezzo/data.h"
#include "mezzo/error.h"
#include "params/param_state.h"
#include "torch_compat/plain_ops.h"
#include "zero/registration.h"

namespace mezzo {
namespace {

const transport::Place& asked_place(detail::Context& context) {
  context.job.ask_for_ranks();
  return context.job.place();
}

/// Every rank adds the same values in the same order, and so gets the same result.
at::Tensor add_ranks(const at::Tensor& value) {
  detail::Context& context = detail::current_context();
  require_own_connection(context, "mezzo::global_sum or mezzo::global_mean");
  const detail::compat::PlainOps plain;
  return detail::distributed::tensors_of_ranks(context, "is in mezzo::global_sum or global_mean",
                                               value.detach().to_dense())
      .sum(0);
}

at::Tensor combine_ranks(const at::Tensor& value, int divisor) {
  if (!value.defined() || world_size() == 1) return value;
  at::Tensor combined = add_ranks(value);
  if (divisor != 1) combined = combined / divisor;
  combined = combined.to(value.scalar_type());
  return value.requires_grad() ? combined + (value - value.detach()).nan_to_num(0) : combined;
}

}  // namespace

int rank() {
  detail::Context& context = detail::current_context();
  return asked_place(context).rank;
}

int world_size() {
  detail::Context& context = detail::current_context();
  return asked_place(context).world_size;
}

int local_rank() {
  detail::Context& context = detail::current_context();
  if (const std::optional<int> number = asked_place(context).local_rank) return *number;
  throw Error(
      "mezzo::local_rank() is not known, since LOCAL_RANK is not set.\nSet it for each rank, or "
      "choose the GPU with mezzo::device(), which does without.");
}

c10::Device device() {
  detail::Context& context = detail::current_context();
  context.job.ask_for_ranks();
  return context.job.device();
}

c10::Device device(c10::Device named) {
  if (world_size() == 1 || !named.is_cuda()) return named;
  return device().is_cuda() ? device() : named;
}

void detail::shard_module(ModelRef model) {
  Context& context = current_context();
  if (model.module == nullptr || world_size() == 1) return;
  // An engine's config is not known yet. Registering the model later places the layer again.
  config::Zero options;
  options.stage = 3;
  options.parameter_persistence = 0;
  zero::register_model(context, *model.module, options, params::Priority::layer);
}

void barrier() {
  detail::Context& context = detail::current_context();
  require_own_connection(context, "mezzo::barrier");
  // A program may wait here in order to use the files of a checkpoint.
  context.background_save.wait();
  detail::distributed::wait_for_ranks(context, "is in mezzo::barrier");
}

at::Tensor average(const at::Tensor& value) {
  detail::Context& context = detail::current_context();
  require_own_connection(context, "mezzo::average");
  if (!value.defined()) throw Error("mezzo::average was given an undefined tensor");
  const detail::compat::PlainOps plain;
  const bool is_whole_number = c10::isIntegralType(value.scalar_type(), /*includeBool=*/true);
  const c10::ScalarType type = is_whole_number ? c10::kDouble : upcast(value.scalar_type());
  return detail::distributed::tensors_of_ranks(context, "is in mezzo::average",
                                               value.to_dense().to(type))
      .mean(0);
}

double average(double value) {
  return average(at::scalar_tensor(value, c10::kDouble)).item<double>();
}

int64_t detail::sum_of_ranks(int64_t value) {
  return add_ranks(at::scalar_tensor(value, c10::kLong)).item<int64_t>();
}

double detail::sum_of_ranks(double value) {
  return add_ranks(at::scalar_tensor(value, c10::kDouble)).item<double>();
}

at::Tensor global_sum(const at::Tensor& value) { return combine_ranks(value, 1); }

at::Tensor global_mean(const at::Tensor& value) { return combine_ranks(value, world_size()); }

detail::Indices detail::indices_of_first_rank(const Indices& own) {
  detail::Context& context = detail::current_context();
  constexpr std::string_view kActivity = "draws batches from a mezzo::make_data_loader";
  require_own_connection(context, "mezzo::make_data_loader");
  const compat::PlainOps plain;
  const int64_t count =
      distributed::values_of_ranks(context, kActivity, {static_cast<int64_t>(own.size())}).front();
  Indices first = own;
  first.resize(count);
  static_assert(sizeof(size_t) == sizeof(int64_t));
  distributed::copy_from_first_rank(context, kActivity, 0,
                                    {at::from_blob(first.data(), {count}, c10::kLong)});
  return first;
}

}  // namespace mezzo
