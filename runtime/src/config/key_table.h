// Every key of a DeepSpeed config. docs/config.md says what they do.
#pragma once

#include <deque>
#include <string>

#include "config/key.h"

namespace mezzo::config {

const Names& optimizer_types();
const Names& scheduler_types();

class KeyTable {
 public:
  /// The keys under `params` depend on these types. Those of an unknown type are not checked.
  KeyTable(const std::string& optimizer_type, const std::string& scheduler_type);

  /// Finds a key by its name or an alias, or returns null. `section` is empty for the top level.
  const Key* find(const std::string& section, const std::string& name) const;
  const std::deque<Key>& keys() const { return keys_; }

 private:
  /// Starts a section. The `add` functions put their keys into the latest one.
  Key& open(const std::string& path, Type type = Type::section);
  Key& add(const std::string& name, Type type, Range range = {});
  void add_all(const Names& names, Type type, Range range = {});
  void add_missing_flags(const Names& names, const std::string& feature);

  void add_general();
  void add_missing_features();
  void add_precision();
  void add_zero();
  void add_offload();
  void add_outputs();
  void add_tuning();
  void add_optimizer(const std::string& type);
  void add_scheduler(const std::string& type);

  std::deque<Key> keys_;
  std::string section_;
};

}  // namespace mezzo::config
