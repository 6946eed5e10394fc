#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "mezzo/export.h"

namespace mezzo {
namespace detail {
struct ConfigReader;
}  // namespace detail

/// Where a DeepSpeed config is. mezzo::initialize reads and checks it.
class MEZZO_API Config {
 public:
  Config(std::string path) : name_(std::move(path)) {}
  Config(const char* path) : name_(path) {}
  Config(const std::filesystem::path& path) : name_(path.string()) {}

  static Config from_json(std::string text);
  /// The file that MEZZO_CONFIG names, or else `fallback`.
  static Config from_environment(Config fallback);

  /// Gives a value to a key that is "auto" or absent, such as "scheduler.params.total_num_steps".
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Config& set(const std::string& key, Number value) {
    if constexpr (std::is_same_v<Number, bool>) {
      values_[key] = value ? "true" : "false";
    } else if constexpr (std::is_integral_v<Number>) {
      values_[key] = std::to_string(value);
    } else {
      values_[key] = text_of(value);
    }
    return *this;
  }
  Config& set(const std::string& key, std::initializer_list<double> list);
  Config& set(const std::string& key, const std::string& text);

 private:
  friend detail::ConfigReader;

  /// The shortest text that reads back as `value`, so that `0.1f` is 0.1.
  static std::string text_of(float value);
  static std::string text_of(double value);

  std::string name_;
  std::optional<std::string> text_;
  std::map<std::string, std::string> values_;
};

}  // namespace mezzo
