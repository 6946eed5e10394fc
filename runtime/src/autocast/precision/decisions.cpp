#include "autocast/precision/decisions.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "autocast/context.h"
#include "autocast/precision/loss_trigger.h"
#include "autocast/precision/sites.h"
#include "distributed/collectives.h"
#include "mezzo/error.h"

namespace mezzo::detail::autocast {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SiteState, stays_in_fp32, calls, next_check, least_input,
                                   largest_input)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossLevels, threshold, usual, alarming_ratio)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Decision, key, name, reason, registry)

namespace {

using States = std::map<std::string, SiteState>;

// A layer's name may be any bytes.
std::string text_of(const nlohmann::json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void share_decisions(Context& context, std::string_view activity) {
  SiteRegistries& registries = context.all_sites;
  std::unique_lock lock(registries.mutex);
  registries.has_unshared = false;
  const std::string mine = text_of(std::exchange(registries.unshared, {}));
  lock.unlock();

  const std::vector<int64_t> lengths =
      distributed::values_of_ranks(context, activity, {static_cast<int64_t>(mine.size())});
  const size_t words = *std::max_element(lengths.begin(), lengths.end()) / sizeof(int64_t) + 1;
  std::vector<int64_t> padded(words);
  std::memcpy(padded.data(), mine.data(), mine.size());
  const std::vector<int64_t> all = distributed::values_of_ranks(context, activity, padded);
  for (size_t rank = 0; rank < lengths.size(); ++rank) {
    const std::string_view theirs(reinterpret_cast<const char*>(&all[rank * words]), lengths[rank]);
    for (const Decision& decision : nlohmann::json::parse(theirs).get<std::vector<Decision>>()) {
      lock.lock();
      SiteRegistry* registry =
          decision.registry < registries.all.size() ? &registries.all[decision.registry] : nullptr;
      lock.unlock();
      if (registry == nullptr) continue;
      registry->take_in(decision);
      registry->check_all_again(/*at_once=*/true);
    }
  }
}

std::string saved_decisions(Context& context) {
  SiteRegistry* outside = context.sites.outside();
  const States own = context.sites.states(),
               others = outside != nullptr ? outside->states() : States();
  if (own.empty() && others.empty()) return "";
  return text_of({{"sites", own}, {"outside", others}, {"losses", context.loss_trigger.levels()}});
}

void restore_decisions(Context& context, const std::string& saved) {
  if (saved.empty()) return;
  try {
    const nlohmann::json value = nlohmann::json::parse(saved);
    const auto levels = value.at("losses").get<LossLevels>();
    const auto own = value.at("sites").get<States>(), others = value.at("outside").get<States>();
    (context.sites.outside() != nullptr ? *context.sites.outside() : context.sites).restore(others);
    context.sites.restore(own);
    context.loss_trigger.set_levels(levels);
  } catch (const nlohmann::json::exception& error) {
    throw Error(std::string("the saved decisions about precision are damaged: ") + error.what());
  }
}

}  // namespace mezzo::detail::autocast
