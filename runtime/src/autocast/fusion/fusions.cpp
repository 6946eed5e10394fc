#include "autocast/fusion/fusions.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "env/environment.h"
#include "mezzo/error.h"

namespace mezzo::detail::autocast {
namespace {

constexpr std::array<std::string_view, static_cast<size_t>(Fusion::count)> kFusionSwitches{
    "-general", "-norm", "-layout", "-attention", "-loss",
    "-logits",  "-head", "-bias",   "-embedding"};

void take_word(std::string_view word, Fusions& chosen) {
  const auto* named = std::find(kFusionSwitches.begin(), kFusionSwitches.end(), word);
  if (named != kFusionSwitches.end()) {
    chosen.is_off.set(named - kFusionSwitches.begin());
  } else if (word == "none") {
    chosen.is_off.set();
  } else if (word == "always") {
    chosen.fewest_elements = 1;
  } else if (word != "auto") {
    std::string known = "auto, always, none";
    for (const std::string_view name : kFusionSwitches) known.append(", ").append(name);
    throw Error("MEZZO_FUSIONS has '" + std::string(word) +
                "'.\nGive any of these, with commas between: " + known + ".");
  }
}

int64_t logits_bytes_from(std::string_view mib) {
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(mib.data(), mib.data() + mib.size(), count);
  if (error != std::errc() || end != mib.data() + mib.size()) {
    throw Error("MEZZO_MAX_LOGITS_MIB must be a whole number of MiB, not '" + std::string(mib) +
                "'");
  }
  return int64_t{count} << 20;
}

}  // namespace

int64_t Fusions::lines_in_chunk(int64_t length, c10::Device device) const {
  // A GPU needs longer launches, and any device's matrix units need some width.
  const int64_t elements = device.is_cpu() ? chunk_elements : 16 * chunk_elements;
  constexpr int64_t kTile = 256;
  return std::max(elements / length / kTile * kTile, std::min(2 * kTile, chunk_elements));
}

Fusions choose_fusions(std::string_view request, std::string_view max_logits_mib) {
  Fusions chosen;
  while (!request.empty()) {
    const std::string_view word = request.substr(0, request.find_first_of(", "));
    if (!word.empty()) take_word(word, chosen);
    request.remove_prefix(std::min(word.size() + 1, request.size()));
  }
  if (!max_logits_mib.empty()) chosen.max_logits_bytes = logits_bytes_from(max_logits_mib);
  return chosen;
}

Fusions fusions_from_environment() {
  return choose_fusions(env::variable("MEZZO_FUSIONS"), env::variable("MEZZO_MAX_LOGITS_MIB"));
}

}  // namespace mezzo::detail::autocast
