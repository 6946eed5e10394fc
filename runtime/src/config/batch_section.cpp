#include <algorithm>
#include <cmath>
#include <limits>

#include "config/sections.h"

namespace mezzo::config {
namespace {

constexpr const char* samples_key = "train_batch_size";
constexpr const char* micro_batch_key = "train_micro_batch_size_per_gpu";
constexpr const char* accumulation_key = "gradient_accumulation_steps";

std::string count_of_ranks(int64_t count) {
  return std::to_string(count) + (count == 1 ? " rank" : " ranks");
}

std::string disagreement(int64_t samples, std::optional<int64_t> micro_batch,
                         std::optional<int64_t> steps, int64_t ranks) {
  const int64_t per_rank = micro_batch.value_or(1) * steps.value_or(1);
  const bool is_complete = micro_batch && steps;
  std::string text =
      std::to_string(samples) + (is_complete ? " is not " : " is not a multiple of ");
  if (micro_batch)
    text += std::string(micro_batch_key) + " (" + std::to_string(*micro_batch) + ") x ";
  if (steps) text += std::string(accumulation_key) + " (" + std::to_string(*steps) + ") x ";
  text += count_of_ranks(ranks);
  if (is_complete && samples % per_rank == 0) {
    text += "; the file is written for " + count_of_ranks(samples / per_rank);
  }
  const double unit = static_cast<double>(per_rank) * static_cast<double>(ranks);
  const double multiple = std::max(1.0, std::round(static_cast<double>(samples) / unit));
  return text + ". On " + count_of_ranks(ranks) + ", set it to " +
         show(is_complete ? unit : unit * multiple) + R"( or "auto")";
}

}  // namespace

void read_batch(Document& document, const Context& context, Config& config) {
  for (const char* key : {samples_key, micro_batch_key, accumulation_key}) {
    if (document.is_faulty(key)) return;
  }
  const auto stated = [&](const char* key) {
    const Value* value = document.find(key);
    return value != nullptr ? value->integer : std::nullopt;
  };
  const std::optional<int64_t> samples = stated(samples_key);
  const std::optional<int64_t> micro_batch = stated(micro_batch_key);
  const std::optional<int64_t> steps = stated(accumulation_key);
  const int64_t ranks = context.world_size;
  const int64_t per_rank = micro_batch.value_or(1) * steps.value_or(1);  // Each fits in 32 bits.

  if (!samples) {
    config.batch = {steps.value_or(1), std::nullopt, micro_batch};
    if (per_rank > std::numeric_limits<int64_t>::max() / ranks) {
      document.fault(micro_batch_key, "the whole batch would not fit in 64 bits");
    } else if (micro_batch) {
      config.batch.samples = per_rank * ranks;
    }
    return;
  }
  // The factor that the file leaves out is the batch size divided by the others.
  const int64_t rest = *samples / per_rank / ranks;
  if (rest * per_rank * ranks != *samples || (micro_batch && steps && rest != 1)) {
    document.fault(samples_key, disagreement(*samples, micro_batch, steps, ranks));
    return;
  }
  config.batch = {steps.value_or(micro_batch ? rest : 1), samples, micro_batch.value_or(rest)};
}

}  // namespace mezzo::config
