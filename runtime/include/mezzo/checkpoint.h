// torch::save and torch::load, with files that hold fp32 tensors whatever the weights' type.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize.h>

#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "mezzo/export.h"

namespace mezzo {
namespace detail {

/// Replaces the 16-bit weights in `archive` by their masters, and shards by full tensors.
MEZZO_API void widen_archive(torch::serialize::OutputArchive& archive);

/// Widens `archive`, and writes it atomically. Of the ranks that name this path, only one writes.
MEZZO_API void save_to_file(torch::serialize::OutputArchive& archive, const std::string& path);

template <class... Destination>
void save_archive(torch::serialize::OutputArchive& archive, Destination&&... destination) {
  if constexpr (sizeof...(Destination) == 1 &&
                (std::is_convertible_v<Destination, std::string> && ...)) {
    save_to_file(archive, std::forward<Destination>(destination)...);
  } else {
    widen_archive(archive);
    archive.save_to(std::forward<Destination>(destination)...);
  }
}

/// Returns `path`, unless mezzo-audit has redirected this run's save of it.
MEZZO_API std::string file_to_load(const std::string& path);

/// What else a run needs in order to resume is saved with an optimizer, under keys that LibTorch
/// ignores.
MEZZO_API void write_run(const torch::optim::Optimizer& optimizer,
                         torch::serialize::OutputArchive& archive);
MEZZO_API void read_run(const torch::optim::Optimizer& optimizer,
                        torch::serialize::InputArchive& archive);

template <class T>
constexpr bool kIsOptimizer = std::is_base_of_v<torch::optim::Optimizer, T>;

/// Calls `read` with the arguments of `load_from`, in which mezzo-audit may have changed a path.
template <class Read, class Source, class... Rest>
void read_source(Read read, Source&& source, Rest&&... rest) {
  // Characters that come with a size are the archive itself.
  if constexpr (std::is_convertible_v<Source, std::string> &&
                !(std::is_integral_v<std::decay_t<Rest>> || ...)) {
    read(file_to_load(source), std::forward<Rest>(rest)...);
  } else {
    read(std::forward<Source>(source), std::forward<Rest>(rest)...);
  }
}

template <class Value, class... Source>
void read_value(Value& value, Source&&... source) {
  read_source([&](auto&&... from) { torch::load(value, std::forward<decltype(from)>(from)...); },
              std::forward<Source>(source)...);
}

/// Call `read` while the tensors of the first argument are fp32.
MEZZO_API void load_into(const torch::nn::Module& model, c10::function_ref<void()> read);
MEZZO_API void load_into(const torch::optim::Optimizer& optimizer, c10::function_ref<void()> read);
MEZZO_API void load_into(const at::Tensor& tensor, c10::function_ref<void()> read);
/// For a type of the program's own, which may hold any parameter.
MEZZO_API void load_into_any(c10::function_ref<void()> read);

template <class T>
constexpr bool kSavesItself =
    std::is_base_of_v<torch::nn::Module, T> || std::is_base_of_v<torch::optim::Optimizer, T>;

template <class T, class = void>
constexpr bool kPointsToModel = false;
template <class T>
constexpr bool kPointsToModel<T, std::void_t<decltype(*std::declval<T&>())>> =
    kSavesItself<std::decay_t<decltype(*std::declval<T&>())>>;

template <class Value>
void load_value(Value& value, c10::function_ref<void()> read) {
  if constexpr (kSavesItself<Value> || std::is_base_of_v<at::Tensor, Value>) {
    load_into(value, read);
  } else if constexpr (kPointsToModel<Value>) {
    // LibTorch has its own error for a null model.
    value ? load_into(*value, read) : read();
  } else {
    load_into_any(read);
  }
}

}  // namespace detail

/// `torch::save(value, destination)`.
template <class Value, class... Destination>
void save(const Value& value, Destination&&... destination) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  using torch::operator<<;  // The overload for tensors is in neither operand's namespace.
  archive << value;
  if constexpr (detail::kIsOptimizer<Value>) detail::write_run(value, archive);
  detail::save_archive(archive, std::forward<Destination>(destination)...);
}

template <class... Destination>
void save(const std::vector<at::Tensor>& tensors, Destination&&... destination) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  for (size_t i = 0; i < tensors.size(); ++i) archive.write(std::to_string(i), tensors[i]);
  detail::save_archive(archive, std::forward<Destination>(destination)...);
}

/// `archive.save_to(destination)`.
template <class Destination>
void save(torch::serialize::OutputArchive& archive, Destination&& destination) {
  detail::save_archive(archive, std::forward<Destination>(destination));
}

/// `value.save(archive)`, for a model or an optimizer, or a pointer to one.
template <class Value>
void save(const Value& value, torch::serialize::OutputArchive& archive) {
  if constexpr (detail::kPointsToModel<Value>) {
    mezzo::save(*value, archive);
  } else {
    value.save(archive);
    if constexpr (detail::kIsOptimizer<Value>) detail::write_run(value, archive);
    detail::widen_archive(archive);
  }
}

/// `torch::load(value, source...)`.
template <class Value, class... Source>
void load(Value& value, Source&&... source) {
  if constexpr (detail::kIsOptimizer<Value>) {
    torch::serialize::InputArchive archive;
    detail::load_value(value, [&] {
      detail::read_source(
          [&](auto&&... from) { archive.load_from(std::forward<decltype(from)>(from)...); },
          std::forward<Source>(source)...);
      archive >> value;
    });
    detail::read_run(value, archive);
  } else {
    detail::load_value(value, [&] { detail::read_value(value, std::forward<Source>(source)...); });
  }
}

template <class... Source>
void load(std::vector<at::Tensor>& tensors, Source&&... source) {
  // This form only appends new tensors.
  detail::read_value(tensors, std::forward<Source>(source)...);
}

/// `value.load(archive)`, for a model or an optimizer, or a pointer to one.
template <class Value>
void load(Value& value, torch::serialize::InputArchive& archive) {
  if constexpr (detail::kPointsToModel<Value>) {
    mezzo::load(*value, archive);
  } else {
    detail::load_value(value, [&] { value.load(archive); });
    if constexpr (detail::kIsOptimizer<Value>) detail::read_run(value, archive);
  }
}

}  // namespace mezzo
