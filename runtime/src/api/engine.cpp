#include "mezzo/engine.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include "api/context.h"
#include "api/engine_state.h"
#include "api/steps.h"
#include "autocast/region.h"
#include "checkpoint/checkpoint.h"
#include "env/entry.h"
#include "env/warnings.h"
#include "mezzo/error.h"
#include "session/progress.h"
#include "session/session_state.h"
#include "zero/state_sync.h"

namespace mezzo {
namespace detail {

EngineScope::EngineScope(EngineState& engine) {
  // An fp32 engine has no region of its own, and needs the outer one to widen its inputs.
  if (autocast::current_mode() != RegionMode::off) {
    outside_.emplace(engine.context.settings().is_fp32() ? RegionMode::fp32 : RegionMode::off);
  }
  outer_ = env::exchange_thread_context(&engine.context);
}

EngineScope::~EngineScope() { env::exchange_thread_context(outer_); }

namespace {

std::shared_ptr<torch::optim::Optimizer> checked_optimizer(std::optional<OptimizerRef> given) {
  if (given && !given->pointer) throw Error("mezzo::initialize was given a null optimizer");
  return given ? std::move(given->pointer) : nullptr;
}

void check_loss(const at::Tensor& loss) {
  if (!loss.defined() || loss.numel() != 1 || !loss.is_floating_point()) {
    throw Error(c10::str("Engine::backward needs a loss of one floating-point element, and got ",
                         loss.defined() ? c10::str(loss.toString(), loss.sizes()) : "none"));
  }
  if (!loss.requires_grad()) {
    throw Error(
        "Engine::backward got a loss with no gradient.\nCompute it outside NoGradGuard and "
        "InferenceMode, from parameters that are not frozen.");
  }
}

session::Progress progress_of(EngineState& engine, bool wait) {
  return engine.optimizer ? engine.session.progress(*engine.optimizer, wait) : session::Progress();
}

session::SessionState session_state_of(EngineState& engine) {
  return engine.optimizer ? engine.session.state(*engine.optimizer) : session::SessionState();
}

void warn_if_rate_was_replaced(const EngineState& engine, const LoadedCheckpoint& loaded) {
  if (!engine.config.optimizer) return;
  const double rate = engine.optimizer->param_groups().front().options().get_lr();
  if (rate == engine.config.optimizer->rate) return;
  env::print_warning(c10::str("the learning rate is ", rate, " after loading '", loaded.path,
                              "', and not the ", engine.config.optimizer->rate, " in ",
                              engine.config.name,
                              ". To change it, call set_lr on the optimizer's groups now."));
}

void align_ranks(detail::Context& context, std::string_view activity) {
  if (context.params.has_distributed()) zero::sync_state(context, activity);
}

/// Leaves any region and makes the engine's context current, for calls other than forward.
struct TrainingScope {
  explicit TrainingScope(EngineState& engine)
      : outside(current_context()), active(engine.context) {}

  autocast::OutsideRegions outside;
  env::ContextScope active;
};

}  // namespace
}  // namespace detail

EngineBase::EngineBase(std::shared_ptr<torch::nn::Module> model, const Config& config,
                       std::optional<detail::OptimizerRef> optimizer) {
  const detail::autocast::OutsideRegions outside(detail::current_context());
  state_ = std::make_unique<detail::EngineState>(std::move(model), config,
                                                 detail::checked_optimizer(std::move(optimizer)));
}

EngineBase::EngineBase(EngineBase&&) noexcept = default;
EngineBase& EngineBase::operator=(EngineBase&&) noexcept = default;
EngineBase::~EngineBase() = default;

detail::EngineState& EngineBase::state() const {
  if (!state_) throw Error("this engine has been moved from");
  return *state_;
}

at::Tensor EngineBase::backward(const at::Tensor& loss, bool retain_graph) {
  detail::EngineState& engine = state();
  detail::Context& context = engine.context;
  const detail::TrainingScope scope(engine);
  engine.required_optimizer();
  detail::check_loss(loss);
  engine.claim_parameters();

  const c10::AutoGradMode keep_history(true);
  at::Tensor divided = loss.to(upcast(loss.scalar_type()));
  if (gradient_accumulation_steps() > 1) divided = divided / gradient_accumulation_steps();
  const std::vector<at::Tensor> inputs = engine.inputs_for(divided);
  detail::run_backward(
      context, detail::Pass::before_step, {{divided}, {at::Tensor()}, inputs, retain_graph},
      [&](const std::vector<at::Tensor>& seeds, bool retain) {
        torch::autograd::backward({divided}, seeds, retain, /*create_graph=*/false, inputs);
      });
  return divided.detach();
}

StepResult EngineBase::step() {
  detail::EngineState& engine = state();
  detail::Context& context = engine.context;
  const detail::TrainingScope scope(engine);
  torch::optim::Optimizer& optimizer = engine.required_optimizer();
  const bool flushes = engine.session.forces_update() &&
                       detail::progress_of(engine, /*wait=*/false).pending_steps > 0;
  if (!engine.session.awaits_step() && !flushes) {
    throw Error(
        "Engine::step was called with no Engine::backward before it.\nAn engine takes gradients "
        "from its own backward alone. To train two models on one loss, give one engine a module "
        "that holds both.");
  }

  const auto clear = c10::make_scope_exit([&] { engine.clear_gradients(); });
  return detail::run_step(context, optimizer, std::nullopt);
}

void EngineBase::zero_grad() {
  detail::EngineState& engine = state();
  const detail::TrainingScope scope(engine);
  engine.clear_gradients();
  // Between backward and step, `.grad()` also held the earlier micro-batches.
  if (engine.session.awaits_step()) engine.session.discard(*engine.optimizer);
}

bool EngineBase::is_gradient_accumulation_boundary() const {
  return state().session.next_step_updates(state().required_optimizer());
}

void EngineBase::set_gradient_accumulation_boundary(std::optional<bool> is_boundary) {
  state().session.force_boundary(is_boundary);
}

Precision EngineBase::precision() const { return state().context.settings().precision; }

int64_t EngineBase::gradient_accumulation_steps() const {
  return state().config.batch.accumulation_steps;
}

std::optional<int64_t> EngineBase::micro_batch_size() const {
  return state().config.batch.micro_batch;
}

double EngineBase::loss_scale() const { return state().context.trainer().loss_scale(); }

double EngineBase::gradient_norm() const {
  return detail::progress_of(state(), /*wait=*/true).unclipped_norm().value_or(0);
}

double EngineBase::learning_rate(size_t group) const {
  const auto& groups = optimizer().param_groups();
  if (group >= groups.size()) {
    throw Error(
        c10::str("there is no parameter group ", group, ": the optimizer has ", groups.size()));
  }
  return state().session.rate(optimizer(), group);
}

int64_t EngineBase::global_steps() const {
  return detail::progress_of(state(), /*wait=*/false).global_steps;
}

int64_t EngineBase::skipped_steps() const {
  return detail::progress_of(state(), /*wait=*/true).skipped_steps;
}

std::optional<int64_t> EngineBase::global_samples() const {
  if (!state().config.batch.samples) return std::nullopt;
  return detail::progress_of(state(), /*wait=*/false).global_samples;
}

torch::optim::Optimizer& EngineBase::optimizer() const { return state().required_optimizer(); }

std::string EngineBase::save_checkpoint(const std::string& folder, const std::string& tag,
                                        const ClientState& client_state,
                                        const SaveOptions& options) const {
  detail::EngineState& engine = state();
  detail::Context& context = engine.context;
  const detail::TrainingScope scope(engine);
  if (engine.session.awaits_step()) {
    throw Error(
        "save_checkpoint was called between backward and step, so the checkpoint would lack this "
        "micro-batch.\nSave after the step.");
  }
  detail::align_ranks(context, "is in save_checkpoint");
  if (engine.optimizer) engine.session.average_pending();
  return detail::checkpoint::save_checkpoint(
      context, folder, tag, *engine.model, engine.optimizer.get(), detail::session_state_of(engine),
      client_state, options);
}

void EngineBase::wait_for_checkpoint() const { detail::checkpoint::finish_save(state().context); }

LoadedCheckpoint EngineBase::load_checkpoint(const std::string& folder, const std::string& tag,
                                             const LoadOptions& options) {
  detail::EngineState& engine = state();
  detail::Context& context = engine.context;
  const detail::TrainingScope scope(engine);
  detail::align_ranks(context, "is in load_checkpoint");
  detail::session::SessionState session = detail::session_state_of(engine);
  LoadedCheckpoint loaded = detail::checkpoint::load_checkpoint(
      context, folder, tag, *engine.model, engine.optimizer.get(), session, options);
  if (!engine.optimizer) return loaded;
  engine.session.restore(*engine.optimizer, session);
  detail::warn_if_rate_was_replaced(engine, loaded);
  return loaded;
}

void EngineBase::export_weights(const std::string& path, const ExportOptions& options) const {
  detail::Context& context = state().context;
  const detail::TrainingScope scope(state());
  detail::checkpoint::export_weights(context, *state().model, path, options);
}

}  // namespace mezzo
