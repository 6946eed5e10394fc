// What one key of a config may hold.
#pragma once

#include <limits>
#include <optional>
#include <string>

#include "config/value.h"
#include "config/wording.h"

namespace mezzo::config {

enum class Type {
  section,
  unchecked_section,  ///< Its keys belong to something that mezzo does not run.
  anything,
  flag,
  integer,
  number,
  per_group,  ///< A number, or a list of them.
  pair,
  text,
  texts,
  choice,
  dtype,
};

struct Range {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  bool excludes_min = false;
  bool excludes_max = false;
  bool takes_infinity = false;
};

struct Key {
  using Test = bool (*)(const Value&);

  Key(std::string dotted_path, Type value_type, Range value_range = {});

  Key& one_of(Names names);
  Key& also_named(std::string other_name);
  /// Tests see the value as `coerce` returns it.
  Key& refused_if(Test test, std::string why);
  Key& warned_if(Test test, std::string why);

  std::string section() const;
  std::string name() const;

  std::string path;
  Type type;
  Range range;
  Names choices;
  Names other_names;
  /// A value that passes this test is reported with `reason`: as an error if `is_refused`, and
  /// otherwise as a warning.
  Test is_unsupported = nullptr;
  bool is_refused = false;
  std::string reason;
};

/// `value` in the key's own type and spelling, if it is valid: "8" becomes 8, and "half" "fp16".
std::optional<Value> coerce(const Value& value, const Key& key);
/// Says why `coerce` refused `value`, as in `expected a number, not "x"`.
std::string mismatch(const Value& value, const Key& key);
std::optional<bool> as_flag(const Value& value);
std::optional<Value> as_number(const Value& value);

}  // namespace mezzo::config
