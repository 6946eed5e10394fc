#include "distributed/request.h"

#include <algorithm>

namespace mezzo::detail::distributed {

Request::Request(Kind request_kind, std::string_view activity, uint64_t request_key)
    : key(request_key), kind(request_kind) {
  activity.copy(text.data(), text.size() - 1);
}

std::string disagreement_in(const std::vector<Request>& round) {
  const Request& first = round.front();
  const auto other = std::find_if(round.begin(), round.end(), [&](const Request& each) {
    return each.key != first.key || each.text != first.text;
  });
  if (other == round.end()) return "";
  const std::string opening = std::string("the ranks disagree: rank 0 ") + first.text.data() +
                              ", and rank " + std::to_string(other - round.begin());
  if (other->text == first.text) {
    return opening +
           " does the same with other tensors or settings.\nEvery rank must have the same models, "
           "optimizers, config and precision, and name the same checkpoint.";
  }
  return opening + " " + other->text.data() +
         ".\nEvery rank must make the same backward passes, clips, steps, loads, checkpoints and "
         "writes to weights, and the same reads of a gradient that is accumulating. Give each the "
         "same number of batches, as mezzo::make_data_loader does, and "
         "decide on mezzo::average(value) where a rank's own value may differ.";
}

uint64_t digest(uint64_t so_far, int64_t value) {
  constexpr uint64_t kOddConstant = 0x9E3779B97F4A7C15;
  const uint64_t mixed = (so_far + static_cast<uint64_t>(value) + 1) * kOddConstant;
  return mixed ^ (mixed >> 32);
}

uint64_t digest(std::string_view text) {
  uint64_t sum = 0;
  for (const char each : text) sum = digest(sum, each);
  return sum;
}

}  // namespace mezzo::detail::distributed
