#include "mezzo/ranks.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>

#include "distributed/collectives.h"
#include "env/job.h"
#include "mezzo/autocast.h"
#include "mezzo/data.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"

namespace mezzo {
namespace {

const transport::Place& asked_place() {
  detail::env::ask_for_ranks();
  return detail::env::place();
}

void require_own_connection(const char* call) {
  detail::env::ask_for_ranks();
  if (!detail::env::communicates_itself()) return;
  throw Error(std::string(call) +
              " cannot be used in a program that has started MPI itself.\nUse MPI's own call.");
}

}  // namespace

int rank() { return asked_place().rank; }

int world_size() { return asked_place().world_size; }

int local_rank() {
  if (const std::optional<int> number = asked_place().local_rank) return *number;
  throw Error(
      "mezzo::local_rank() is not known, since LOCAL_RANK is not set.\nSet it for each rank, or "
      "choose the GPU with mezzo::device(), which does without.");
}

c10::Device device() {
  detail::env::ask_for_ranks();
  return detail::env::device_of_rank();
}

c10::Device device(c10::Device named) {
  if (world_size() == 1 || !named.is_cuda()) return named;
  return device().is_cuda() ? device() : named;
}

void barrier() {
  require_own_connection("mezzo::barrier");
  detail::distributed::wait_for_ranks("is in mezzo::barrier");
}

at::Tensor average(const at::Tensor& value) {
  require_own_connection("mezzo::average");
  if (!value.defined()) throw Error("mezzo::average was given an undefined tensor");
  const detail::compat::PlainOps plain;
  const bool is_whole_number = c10::isIntegralType(value.scalar_type(), /*includeBool=*/true);
  const c10::ScalarType type = is_whole_number ? c10::kDouble : upcast(value.scalar_type());
  return detail::distributed::tensors_of_ranks("is in mezzo::average", value.to_dense().to(type))
      .mean(0);
}

double average(double value) {
  return average(at::scalar_tensor(value, c10::kDouble)).item<double>();
}

detail::Indices detail::indices_of_first_rank(const Indices& own) {
  constexpr std::string_view kActivity = "draws batches from a mezzo::make_data_loader";
  require_own_connection("mezzo::make_data_loader");
  const compat::PlainOps plain;
  const int64_t count =
      distributed::values_of_ranks(kActivity, {static_cast<int64_t>(own.size())}).front();
  Indices first = own;
  first.resize(count);
  static_assert(sizeof(size_t) == sizeof(int64_t));
  distributed::copy_from_first_rank(kActivity, 0,
                                    {at::from_blob(first.data(), {count}, c10::kLong)});
  return first;
}

}  // namespace mezzo
