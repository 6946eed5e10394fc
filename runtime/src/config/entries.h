// A config's values by dotted path, each checked on its own against the key table.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "config/key_table.h"
#include "config/report.h"

namespace mezzo::config {

struct Entry {
  const Key* key = nullptr;
  std::string spelling;  ///< The path as it was written.
  int line = 0;
  bool is_auto = false;
  std::optional<Value> value;  ///< Unset if it is "auto" or has been reported as a fault.
};

using Entries = std::map<std::string, Entry>;

enum class Source { file, program };

/// How messages name a key that the program has set.
std::string set_by_program(const std::string& path);

/// Reports unknown keys and invalid values. A key that is null counts as absent.
Entries collect_entries(const Value& root, Source source, const KeyTable& table, Report& report);

}  // namespace mezzo::config
