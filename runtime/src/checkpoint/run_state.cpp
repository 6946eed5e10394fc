#include "checkpoint/run_state.h"

#include "checkpoint/manifest.h"
#include "checkpoint/optimizer_state.h"
#include "checkpoint/refusal.h"
#include "config/schedule.h"
#include "optim/parameters.h"
#include "torch_compat/plain_ops.h"
#include "zero/registration.h"

namespace mezzo::detail::checkpoint {
namespace {

using session::SessionState;
using torch::optim::Optimizer;

constexpr const char* kSessionKey = "mezzo_session";
constexpr const char* kLoadersKey = "mezzo_loaders";
/// The config's `last_batch_iteration`. A file has these two only if its run had a config.
constexpr const char* kScheduleStartKey = "mezzo_schedule_start";
constexpr const char* kNumberKey = "mezzo_optimizer_number";

std::string pending_key(size_t parameter) { return c10::str("mezzo_pending_", parameter); }

int64_t schedule_start(const config::Config& config) {
  return config.scheduler ? config.scheduler->last_batch_iteration : -1;
}

void read_pending(const Optimizer& optimizer, torch::serialize::InputArchive& archive,
                  int64_t accumulation_steps, SessionState& state) {
  // If the batch is now smaller, their mean stands for as many micro-batches as still fit.
  const int64_t saved_steps = state.pending_steps;
  state.pending_steps = std::min(saved_steps, accumulation_steps - 1);
  if (state.pending_steps == 0) return;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
    at::Tensor& sum = state.pending_gradients.emplace_back();
    if (!archive.try_read(pending_key(state.pending_gradients.size() - 1), sum, /*is_buffer=*/true))
      continue;
    if (!parameter.defined() || sum.sizes() != parameter.sizes())
      refuse("its accumulated gradients are for other parameters.");
    if (state.pending_steps < saved_steps) sum = sum * state.pending_steps / saved_steps;
  }
}

void resume_session(Context& context, const Optimizer& optimizer,
                    torch::serialize::InputArchive& archive, SessionState state) {
  session::Session* session = context.session();
  c10::IValue start, number;
  if (session == nullptr || !archive.try_read(kScheduleStartKey, start)) {
    if (state.loss_scale) context.trainer().resume(state.global_steps, state.loss_scale);
    return;
  }
  const config::Config& config = session->config();
  // Then the user has moved the schedule to its place already.
  if (start.toInt() != schedule_start(config)) state.scheduled_updates = 0;
  archive.read(kNumberKey, number);
  state.optimizer_number = static_cast<int>(number.toInt());
  read_pending(optimizer, archive, config.batch.accumulation_steps, state);
  // A sum is kept where its parameter is, so that must be settled first.
  if (state.pending_steps > 0) zero::prepare_step(context, optimizer, config.zero);
  session->restore(optimizer, state);
  session->publish_sums(optimizer);
}

}  // namespace

void write_run_state(Context& context, const Optimizer& optimizer,
                     torch::serialize::OutputArchive& archive) {
  if (context.is_plain() || !optim::first_parameter_of(optimizer).defined()) return;
  SessionState state;
  if (session::Session* session = context.session()) {
    state = session->state(optimizer);
    archive.write(kScheduleStartKey, c10::IValue(schedule_start(session->config())));
    archive.write(kNumberKey, c10::IValue(state.optimizer_number));
  } else {
    state.loss_scale = context.trainer().scale_state();
  }
  // They have a key of their own, which an engine's optimizer has too.
  state.decisions.clear();
  archive.write(kSessionKey, c10::IValue(session_text(state)));
  for (size_t i = 0; i < state.pending_gradients.size(); ++i) {
    const at::Tensor& sum = state.pending_gradients[i];
    if (sum.defined()) archive.write(pending_key(i), sum, /*is_buffer=*/true);
  }
  if (const std::string loaders = context.loaders.saved(device_of(optimizer)); !loaders.empty())
    archive.write(kLoadersKey, c10::IValue(loaders));
}

void read_run_state(Context& context, const Optimizer& optimizer,
                    torch::serialize::InputArchive& archive) {
  c10::IValue session, loaders;
  if (!archive.try_read(kSessionKey, session) || context.is_plain()) return;
  if (!optim::first_parameter_of(optimizer).defined()) return;
  const compat::PlainOps plain;
  attempt("resume from the optimizer's file", [&] {
    resume_session(context, optimizer, archive, session_from_text(session.toStringRef()));
    if (!archive.try_read(kLoadersKey, loaders)) return;
    context.loaders.restore({loaders.toStringRef(), device_of(optimizer)},
                            data::Loaders::Resumer::converted_program);
  });
}

}  // namespace mezzo::detail::checkpoint
