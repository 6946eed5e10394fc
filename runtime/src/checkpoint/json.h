// Strict access to JSON that may be damaged. nlohmann's own conversions wrap and truncate.
#pragma once

#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/refusal.h"

namespace mezzo::detail::checkpoint {

using Json = nlohmann::json;

/// Python's safetensors has the same limit on a header.
inline constexpr uint64_t kMaxJsonBytes = 100'000'000;

inline Json parse_json(std::string_view text) {
  constexpr int kMaxDepth = 16;
  // The parser's own callback could count levels, but makes it quadratic.
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '[' || text[i] == '{') {
      if (++depth > kMaxDepth) refuse("it is nested too deeply");
    } else if (text[i] == ']' || text[i] == '}') {
      if (--depth < 0) break;
    }
  }
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) refuse("it is not a whole JSON object");
  return json;
}

inline const Json::object_t& members_of(const Json& json) {
  return json.get_ref<const Json::object_t&>();
}

inline const Json::array_t& elements_of(const Json& json) {
  return json.get_ref<const Json::array_t&>();
}

inline int64_t count_from(const Json& json, int64_t most = std::numeric_limits<int64_t>::max()) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() > static_cast<uint64_t>(most)) {
    refuse(json.dump().substr(0, 40), " is not a count from 0 to ", most);
  }
  return json.get<int64_t>();
}

inline std::vector<int64_t> shape_from(const Json& json) {
  std::vector<int64_t> shape;
  for (const Json& size : elements_of(json)) shape.push_back(count_from(size));
  return shape;
}

}  // namespace mezzo::detail::checkpoint
