#include "checkpoint/client_record.h"

#include <type_traits>

#include "checkpoint/refusal.h"

namespace mezzo::detail::checkpoint {
namespace {

std::string client_tensor_name(const std::string& escaped_key) { return "client/" + escaped_key; }

}  // namespace

Record store_client_state(const ClientState& state, TensorList& list) {
  Record record;
  for (const auto& [key, value] : state) {
    const std::string name = client_tensor_name(escaped(key));
    const auto store = [&](const auto& held) -> Value {
      using Held = std::decay_t<decltype(held)>;
      if constexpr (std::is_same_v<Held, std::string>) {
        return StoredBytes{list.add_bytes(name, held)};
      } else if constexpr (std::is_same_v<Held, at::Tensor>) {
        return held.defined() ? Value(StoredTensor{list.add(name, held)}) : Value();
      } else {
        return held;
      }
    };
    record[escaped(key)] = std::visit(store, value.variant());
  }
  return record;
}

ClientState read_client_state(const Record& record, TensorReader& reader) {
  ClientState state;
  for (const auto& entry : record) {
    const auto read = [&](const auto& held) -> ClientValue {
      using Held = std::decay_t<decltype(held)>;
      if constexpr (std::is_arithmetic_v<Held>) {
        return held;
      } else if constexpr (std::is_same_v<Held, std::monostate>) {
        return at::Tensor();
      } else {
        // Otherwise a small manifest could ask for any number of copies of a large tensor.
        if (held.name != client_tensor_name(entry.first)) {
          refuse("it is corrupt: the client value '", entry.first, "' names another's tensor.");
        }
        if constexpr (std::is_same_v<Held, StoredBytes>) return reader.read_bytes(held.name);
        return reader.read(held.name);
      }
    };
    state.set(unescaped(entry.first), std::visit(read, entry.second));
  }
  return state;
}

}  // namespace mezzo::detail::checkpoint
