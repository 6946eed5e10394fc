// What a program gives to the engine's checkpoints, and gets back from them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "mezzo/error.h"
#include "mezzo/export.h"

namespace mezzo {

/// A bool, an integer, a floating-point number, a string of any bytes, or a tensor.
class ClientValue {
 public:
  /// `uint64_t` holds only what `int64_t` cannot.
  using Variant = std::variant<bool, int64_t, uint64_t, double, std::string, at::Tensor>;

  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  ClientValue(Number number) : value_(widened(number)) {}
  ClientValue(std::string text) : value_(std::move(text)) {}
  ClientValue(std::string_view text) : value_(std::string(text)) {}
  ClientValue(const char* text) : value_(std::string(text)) {}
  ClientValue(at::Tensor tensor) : value_(std::move(tensor)) {}

  const Variant& variant() const { return value_; }

 private:
  template <class Number>
  static Variant widened(Number number) {
    if constexpr (std::is_same_v<Number, bool>) {
      return number;
    } else if constexpr (std::is_floating_point_v<Number>) {
      return static_cast<double>(number);
    } else if (number > 0 && static_cast<int64_t>(number) < 0) {
      return static_cast<uint64_t>(number);
    } else {
      return static_cast<int64_t>(number);
    }
  }

  Variant value_;
};

/// The program's own named values in a checkpoint. No key can collide with one of the engine's.
///
///     engine.save_checkpoint("run", "", {{"epoch", 3}, {"order", permutation}});
///     const int epoch = engine.load_checkpoint("run").client_state.get<int>("epoch");
class MEZZO_API ClientState {
 public:
  using Values = std::map<std::string, ClientValue>;

  ClientState() = default;
  ClientState(std::initializer_list<Values::value_type> values) : values_(values) {}

  void set(const std::string& key, ClientValue value) {
    values_.insert_or_assign(key, std::move(value));
  }

  /// Throws if `key` is absent, or if its value is of another kind or does not fit in `T`. An
  /// integer can be read as a floating-point number.
  template <class T>
  T get(const std::string& key) const {
    const ClientValue::Variant& value = find(key);
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (const auto* number = std::get_if<int64_t>(&value)) return narrowed<T>(key, *number);
      if (const auto* number = std::get_if<uint64_t>(&value)) return narrowed<T>(key, *number);
    } else if constexpr (std::is_floating_point_v<T>) {
      if (const auto* number = std::get_if<double>(&value)) return static_cast<T>(*number);
      if (const auto* number = std::get_if<int64_t>(&value)) return static_cast<T>(*number);
      if (const auto* number = std::get_if<uint64_t>(&value)) return static_cast<T>(*number);
    } else {
      if (const auto* held = std::get_if<T>(&value)) return *held;
    }
    refuse_type(key);
  }

  template <class T>
  T get_or(const std::string& key, T fallback) const {
    return contains(key) ? get<T>(key) : std::move(fallback);
  }
  std::string get_or(const std::string& key, const char* fallback) const {
    return get_or<std::string>(key, fallback);
  }

  bool contains(const std::string& key) const { return values_.count(key) != 0; }
  bool empty() const { return values_.empty(); }
  size_t size() const { return values_.size(); }
  Values::const_iterator begin() const { return values_.begin(); }
  Values::const_iterator end() const { return values_.end(); }

 private:
  template <class T, class Number>
  T narrowed(const std::string& key, Number number) const {
    const auto result = static_cast<T>(number);
    if (static_cast<Number>(result) != number || (result > 0) != (number > 0)) refuse_type(key);
    return result;
  }

  const ClientValue::Variant& find(const std::string& key) const;
  [[noreturn]] void refuse_type(const std::string& key) const;

  Values values_;
};

/// Which parts of a checkpoint to load. The names after the slashes are DeepSpeed's.
struct LoadOptions {
  /// If false, tensors that only the model or only the checkpoint has are passed over.
  bool strict = true;           // load_module_strict
  bool optimizer_state = true;  // load_optimizer_states
  bool scheduler_state = true;  // load_lr_scheduler_states
  /// Parameters, buffers and client state, and nothing else.
  bool module_only = false;  // load_module_only
  /// The process's default generators. They are restored only with the optimizer's state.
  bool random_state = true;
  /// The positions of the loaders from mezzo::make_data_loader. Likewise.
  bool data_position = true;
};

struct SaveOptions {
  /// If false, parameters that require no gradient are left out, and only their checksums are kept.
  bool frozen = true;
  /// Removes all but this many of the folder's checkpoints that were saved with it. 0 removes none.
  int64_t keep_last = 0;
  /// If true, the save returns before its files exist, and if false, once they are on the disk. By
  /// default they exist, and those of a large save reach the disk in the background.
  std::optional<bool> background = std::nullopt;
};

struct LoadedCheckpoint {
  std::string path;
  std::string tag;
  ClientState client_state;
};

/// Whether a save to `folder` has ever finished. A damaged checkpoint counts, so that loading it
/// says what is wrong, and the program does not start afresh over it.
MEZZO_API bool has_checkpoint(const std::string& folder);

}  // namespace mezzo
