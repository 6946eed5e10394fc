// Training from a DeepSpeed config, for programs that are written against mezzo.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "mezzo/autocast.h"
#include "mezzo/client_state.h"
#include "mezzo/config.h"
#include "mezzo/export.h"
#include "mezzo/precision.h"
#include "mezzo/shared.h"
#include "mezzo/training.h"
#include "mezzo/weight_files.h"

namespace mezzo {
namespace detail {

struct EngineState;
namespace env {
class Context;
}  // namespace env

/// Gives this thread an engine's precision, outside any region that it was in.
class MEZZO_API EngineScope {
 public:
  explicit EngineScope(EngineState& engine);
  EngineScope(const EngineScope&) = delete;
  EngineScope& operator=(const EngineScope&) = delete;
  ~EngineScope();

 private:
  env::Context* outer_;
  std::optional<RegionGuard> outside_;
};

/// The program's optimizer, however it holds it.
struct OptimizerRef {
  template <class Held,
            class = std::enable_if_t<std::is_base_of_v<torch::optim::Optimizer, Pointee<Held>>>>
  OptimizerRef(Held&& held) : pointer(share(std::forward<Held>(held))) {}

  std::shared_ptr<torch::optim::Optimizer> pointer;
};

}  // namespace detail

/// All of an engine that does not depend on its model's type. Getters wait for the device.
class MEZZO_API EngineBase {
 public:
  EngineBase(EngineBase&&) noexcept;
  EngineBase& operator=(EngineBase&&) noexcept;
  virtual ~EngineBase();

  /// Calls `body` in a region of this engine's precision, for methods other than `forward`.
  template <class Body>
  auto run(Body&& body, detail::SourceLine line = detail::SourceLine::here()) const {
    const detail::EngineScope scope(state());
    return mezzo::autocast(std::forward<Body>(body), line);
  }

  /// Takes a micro-batch's undivided loss, and returns it divided by the accumulation steps. The
  /// parameters of other engines get no gradient.
  at::Tensor backward(const at::Tensor& loss, bool retain_graph = false);

  /// Call it for every micro-batch. At a boundary it clips, updates and moves the schedule. It
  /// always clears the optimizer's gradients.
  StepResult step();

  /// Between backward() and step() it drops every micro-batch since the last update. At other times
  /// it only clears `.grad()`.
  void zero_grad();

  /// Whether the next step() updates.
  bool is_gradient_accumulation_boundary() const;
  /// Overrides the count of micro-batches in deciding that, until it is given `std::nullopt`.
  void set_gradient_accumulation_boundary(std::optional<bool> is_boundary);

  Precision precision() const;
  int64_t gradient_accumulation_steps() const;
  /// Nothing if the config leaves the batch to the program.
  std::optional<int64_t> micro_batch_size() const;

  /// The scale of the next backward pass; 1 unless the precision is fp16.
  double loss_scale() const;
  /// The norm of the last update's gradient, before the config's clip. 0 before the first update.
  double gradient_norm() const;
  /// The rate of the next update.
  double learning_rate(size_t group = 0) const;
  /// Updates so far, skipped ones included.
  int64_t global_steps() const;
  int64_t skipped_steps() const;
  /// Nothing if the config leaves the batch to the program.
  std::optional<int64_t> global_samples() const;

  torch::optim::Optimizer& optimizer() const;

  /// Returns the checkpoint's path. The default tag counts the updates, as in "global_step40".
  std::string save_checkpoint(const std::string& folder, const std::string& tag = "",
                              const ClientState& client_state = {},
                              const SaveOptions& options = {}) const;
  /// Returns once the last save is on the disk. All ranks call it, and all throw if that failed.
  void wait_for_checkpoint() const;
  /// With no tag it loads the latest. If it throws, nothing has changed.
  LoadedCheckpoint load_checkpoint(const std::string& folder, const std::string& tag = "",
                                   const LoadOptions& options = {});
  /// mezzo::export_weights of the engine's model.
  void export_weights(const std::string& path, const ExportOptions& options = {}) const;

 protected:
  EngineBase(std::shared_ptr<torch::nn::Module> model, const Config& config,
             std::optional<detail::OptimizerRef> optimizer);

 private:
  detail::EngineState& state() const;

  std::unique_ptr<detail::EngineState> state_;
};

/// `Model` is a module's class, or the holder that TORCH_MODULE makes for it.
template <class Model>
class Engine : public EngineBase {
 public:
  using Module = detail::Pointee<Model>;
  static_assert(std::is_base_of_v<torch::nn::Module, Module>,
                "An engine needs a torch::nn::Module. Put an AnyModule in a Sequential.");

  Engine(const std::shared_ptr<Module>& model, const Config& config,
         std::optional<detail::OptimizerRef> optimizer,
         detail::SourceLine line = detail::SourceLine::here())
      : EngineBase(model, config, std::move(optimizer)), model_(model.get()), line_(line) {}

  template <class Other, class = std::enable_if_t<std::is_same_v<detail::Pointee<Other>, Module>>>
  Engine(Engine<Other>&& other) : Engine(&other.module(), other.line_, std::move(other)) {}

  /// The model's `forward`, in a region. Its arguments are passed on as they are.
  template <class... Arguments>
  auto forward(Arguments&&... arguments) const {
    return run([&] { return model_->forward(std::forward<Arguments>(arguments)...); }, line_);
  }

  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return forward(std::forward<Arguments>(arguments)...);
  }

  Module& module() const { return *model_; }
  void train(bool on = true) const { model_->train(on); }
  void eval() const { model_->eval(); }

 private:
  template <class Other>
  friend class Engine;

  Engine(Module* model, detail::SourceLine line, EngineBase&& rest)
      : EngineBase(std::move(rest)), model_(model), line_(line) {}

  Module* model_;
  /// Where the engine was made, since a variadic `forward` cannot learn where it is called.
  detail::SourceLine line_;
};

/// An engine with the config's optimizer, or with none, for evaluation. Move the model to its
/// device first. A holder or `shared_ptr` is shared; any other model must outlive the engine.
template <class Held>
Engine<detail::Pointee<Held>> initialize(Held&& model, const Config& config,
                                         detail::SourceLine line = detail::SourceLine::here()) {
  return {detail::share(std::forward<Held>(model)), config, std::nullopt, line};
}

/// The same with the program's optimizer, which wins over the config's. It is held likewise.
template <class Held>
Engine<detail::Pointee<Held>> initialize(Held&& model, detail::OptimizerRef optimizer,
                                         const Config& config,
                                         detail::SourceLine line = detail::SourceLine::here()) {
  return {detail::share(std::forward<Held>(model)), config, std::move(optimizer), line};
}

}  // namespace mezzo
