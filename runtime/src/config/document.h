// The file's values joined with the program's, for the readers of the sections.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "config/entries.h"

namespace mezzo::config {

class Document {
 public:
  /// Reports every fault that one key shows on its own.
  Document(const Value& root, const Context& context, Report& report);
  Document(const Document&) = delete;  // Entries point into the table.
  Document& operator=(const Document&) = delete;

  /// Null if the key is absent, "auto" or faulty.
  const Value* find(const std::string& path) const;
  bool is_auto(const std::string& path) const;
  bool is_absent(const std::string& path) const { return entries_.count(path) == 0; }
  bool is_faulty(const std::string& path) const;

  /// These return `fallback` if the key has no value, and warn if it is "auto". Use them for keys
  /// that change the results of training.
  Value value_or(const std::string& path, Value fallback);
  double number(const std::string& path, double fallback);
  int64_t integer(const std::string& path, int64_t fallback);
  bool flag(const std::string& path, bool fallback);

  /// Returns the type of the "optimizer" or "scheduler" section, as `types` spells it, or an empty
  /// string. It is a fault if the type is unknown or "auto", or if there are `params` and no type.
  std::string type_of(const std::string& section, const Names& types);

  /// A key that is absent is reported at the line of its section.
  void warn(const std::string& path, const std::string& text);
  void fault(const std::string& path, const std::string& text);
  std::string place(const std::string& path) const;

 private:
  struct Supplied {
    std::string path;
    Value root;
  };

  static std::vector<Supplied> parse_supplied(const Context& context, Report& report);
  std::string peek_type(const Value& root, const std::string& section, const Names& types) const;
  void merge(const Supplied& supplied);
  int line_of(std::string path) const;
  std::string spelling_of(const std::string& path) const;

  Report& report_;
  std::vector<Supplied> supplied_;
  KeyTable table_;
  Entries entries_;
};

}  // namespace mezzo::config
