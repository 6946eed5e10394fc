#include "mezzo/client_state.h"

#include <vector>

#include "api/context.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/refusal.h"

namespace mezzo {

const ClientValue::Variant& ClientState::find(const std::string& key) const {
  if (const auto found = values_.find(key); found != values_.end()) return found->second.variant();
  std::vector<std::string> keys;
  keys.reserve(values_.size());
  for (const auto& entry : values_) keys.push_back(entry.first);
  throw Error("the client state has no '" + key + "'." + detail::checkpoint::listing("keys", keys));
}

void ClientState::refuse_type(const std::string& key) const {
  const auto describe = [](const auto& held) -> std::string {
    using Held = std::decay_t<decltype(held)>;
    if constexpr (std::is_same_v<Held, bool>) {
      return "a bool";
    } else if constexpr (std::is_arithmetic_v<Held>) {
      return c10::str(std::is_integral_v<Held> ? "the integer " : "the double ", held);
    } else {
      return std::is_same_v<Held, std::string> ? "a string" : "a tensor";
    }
  };
  throw Error("the client state's '" + key + "' is " + std::visit(describe, find(key)) +
              ", which the type that was asked for cannot hold.");
}

bool has_checkpoint(const std::string& folder) {
  detail::Context& context = detail::current_context();
  return detail::checkpoint::has_checkpoint(context, folder);
}

}  // namespace mezzo
