#pragma once

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "checkpoint/checkpoint.h"
#include "checkpoint/optimizer_kinds.h"
#include "fixture.h"
#include "mezzo/optim.h"
#include "scratch_folder.h"
#include "session/session_state.h"
#include "store_faults.h"

namespace mezzo::test::store {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

inline constexpr const char* kManifest = "mezzo-manifest.json";

inline void write_file(const fs::path& path, const std::string& bytes) {
  fs::create_directories(path.parent_path());
  // ext4 flushes a file that is truncated and written again.
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Everything under `folder`, with the contents of the files.
inline std::map<std::string, std::string> tree_of(const fs::path& folder) {
  std::map<std::string, std::string> tree;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    tree[entry.path().lexically_relative(folder).string()] =
        entry.is_regular_file() ? read_file(entry.path()) : "";
  }
  return tree;
}

/// Any other exception passes through, and fails the test.
template <class Call>
std::string refusal_of(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "(not refused)";
}

/// GCC's OpenMP, which PyPI's LibTorch has, would wait in the child for threads that are gone.
inline pid_t fork_with_one_thread() {
  const pid_t child = ::fork();
  if (child == 0) omp_set_num_threads(1);
  return child;
}

template <class Work>
bool is_killed_at(size_t call, Work work) {
  const pid_t child = fork_with_one_thread();
  if (child == 0) {
    const FaultyDisk disk(Fault::kill, call);
    thrown_by(work);
    ::_exit(0);
  }
  int status = 0;
  return ::waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
         WTERMSIG(status) == SIGKILL;
}

inline std::string bits_of(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  const Tensor dense = tensor.detach().cpu().to_dense().resolve_conj().contiguous();
  return c10::str(dense.scalar_type(), dense.sizes()) +
         std::string(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
}

inline std::shared_ptr<nn::Module> module_with(const std::map<std::string, Tensor>& parameters,
                                               const std::map<std::string, Tensor>& buffers = {}) {
  auto module = std::make_shared<nn::Module>();
  for (const auto& [name, tensor] : parameters) {
    module->register_parameter(name, tensor, tensor.defined());
  }
  for (const auto& [name, tensor] : buffers) module->register_buffer(name, tensor);
  return module;
}

/// What a checkpoint is taken of.
struct Job {
  std::shared_ptr<nn::Module> model;
  std::unique_ptr<optim::Optimizer> optimizer = nullptr;
  detail::session::SessionState session = {};

  std::string save(const fs::path& folder, const std::string& tag = "",
                   const ClientState& client = {}, const SaveOptions& options = {}) const {
    return detail::checkpoint::save_checkpoint(test_context(), folder, tag, *model, optimizer.get(),
                                               session, client, options);
  }
  LoadedCheckpoint load(const fs::path& folder, const std::string& tag = "",
                        const LoadOptions& options = {}) {
    return detail::checkpoint::load_checkpoint(test_context(), folder, tag, *model, optimizer.get(),
                                               session, options);
  }

  /// A step on the sum of the cubes.
  void step() const {
    optimizer->zero_grad();
    for (const auto& group : optimizer->param_groups()) {
      for (const Tensor& parameter : group.params()) {
        parameter.mutable_grad() = 3 * parameter.detach().square();
      }
    }
    optimizer->step();
  }

  std::string weight_bits() const {
    std::string bits;
    for (const Tensor& parameter : model->parameters()) bits += bits_of(mezzo::weight(parameter));
    for (const Tensor& buffer : model->buffers()) bits += bits_of(buffer);
    return bits;
  }

  std::string optimizer_bits() const {
    std::ostringstream bits;
    const auto print = [&](auto* value) {
      if constexpr (std::is_same_v<decltype(value), Tensor*>) {
        bits << bits_of(*value);
      } else {
        bits << std::hexfloat << *value << ' ';
      }
    };
    const auto* kind = detail::checkpoint::kind_of(*optimizer);
    for (auto& group : optimizer->param_groups()) {
      for (const auto& field : kind->options_fields(group.options()))
        std::visit(print, field.place);
      for (const Tensor& parameter : group.params()) {
        const auto slot = optimizer->state().find(parameter.unsafeGetTensorImpl());
        if (slot == optimizer->state().end()) continue;
        for (const auto& field : kind->state_fields(*slot->second)) std::visit(print, field.place);
      }
    }
    return bits.str();
  }

  std::string session_bits() const {
    const kernels::LossScale scale = session.loss_scale.value_or(kernels::LossScale{});
    std::string bits = testing::PrintToString(std::make_tuple(
        session.global_steps, session.skipped_steps, session.global_samples, scale.scale,
        scale.credit, scale.clean_updates, session.scheduled_updates, session.program_sets_rates,
        session.accumulation_steps, session.pending_steps));
    for (const Tensor& gradient : session.pending_gradients) bits += bits_of(gradient);
    return bits;
  }

  /// Changes with anything that a load may change.
  size_t fingerprint() const {
    std::string bits = weight_bits() + optimizer_bits() + session_bits() +
                       bits_of(at::detail::getDefaultCPUGenerator().get_state());
    for (const Tensor& parameter : model->parameters()) bits += bits_of(parameter.grad());
    return std::hash<std::string>()(bits);
  }
};

/// A job in the middle of an accumulation, all of whose values depend on `seed`.
inline Job small_job(int seed,
                     const MakeOptimizer& make = maker<optim::Adam>(optim::AdamOptions())) {
  torch::manual_seed(seed);
  Job job{module_with(
      {{"bias", torch::randn(2)}, {"weight", torch::randn({2, 3})}},
      {{"count", torch::tensor(seed)}, {"edges", torch::eye(2).mul(seed).to_sparse()}})};
  job.optimizer = make(job.model->parameters());
  job.step();
  job.optimizer->zero_grad();
  job.session = {10 + seed,
                 seed,
                 100 + seed,
                 kernels::LossScale{64.0F * static_cast<float>(seed), seed, 5 + seed},
                 7 + seed,
                 seed % 2 == 1,
                 4,
                 seed % 4,
                 {Tensor(), torch::randn({2, 3})}};
  return job;
}

/// A small trained parameter beside a large frozen one, each from a seed of its own.
inline Job adapted_job(int base, int adapter) {
  Job job{std::make_shared<nn::Module>()};
  torch::manual_seed(adapter);
  job.optimizer = std::make_unique<optim::Adam>(
      Parameters{job.model->register_parameter("adapter", torch::randn(4))});
  torch::manual_seed(base);
  job.model->register_parameter("base", torch::randn({100, 100}), /*requires_grad=*/false);
  job.step();
  return job;
}

/// Each kind with no option at its default.
inline std::map<std::string, MakeOptimizer> tuned_optimizers() {
  namespace ours = mezzo::optim;
  const std::tuple betas{0.75, 0.875};
  return {{"Adam",
           maker<optim::Adam>(
               optim::AdamOptions(0.02).betas(betas).eps(1e-3).weight_decay(0.1).amsgrad(true))},
          {"AdamW",
           maker<optim::AdamW>(
               optim::AdamWOptions(0.02).betas(betas).eps(1e-3).weight_decay(0.1).amsgrad(true))},
          {"SGD", maker<optim::SGD>(
                      optim::SGDOptions(0.02).momentum(0.5).dampening(0.25).weight_decay(0.1))},
          {"Adagrad", maker<optim::Adagrad>(optim::AdagradOptions(0.02)
                                                .lr_decay(0.25)
                                                .weight_decay(0.1)
                                                .initial_accumulator_value(0.5)
                                                .eps(1e-3))},
          {"RMSprop", maker<optim::RMSprop>(optim::RMSpropOptions(0.02)
                                                .alpha(0.75)
                                                .eps(1e-3)
                                                .weight_decay(0.1)
                                                .momentum(0.5)
                                                .centered(true))},
          {"Lion", maker<ours::Lion>(ours::LionOptions(0.02).betas(betas).weight_decay(0.1))},
          {"Lamb", maker<ours::Lamb>(ours::LambOptions(0.02)
                                         .betas(betas)
                                         .eps(1e-3)
                                         .weight_decay(0.1)
                                         .bias_correction(false)
                                         .max_coeff(0.5)
                                         .min_coeff(0.25)
                                         .eps_inside_sqrt(true))}};
}

inline std::map<std::string, MakeOptimizer> default_optimizers() {
  namespace ours = mezzo::optim;
  return {{"Adam", maker<optim::Adam>(optim::AdamOptions())},
          {"AdamW", maker<optim::AdamW>(optim::AdamWOptions())},
          {"SGD", maker<optim::SGD>(optim::SGDOptions(1e-3).momentum(0.9).nesterov(true))},
          {"Adagrad", maker<optim::Adagrad>(optim::AdagradOptions())},
          {"RMSprop", maker<optim::RMSprop>(optim::RMSpropOptions())},
          {"Lion", maker<ours::Lion>(ours::LionOptions())},
          {"Lamb", maker<ours::Lamb>(ours::LambOptions())}};
}

class InScratchFolder : public testing::Test {
 protected:
  void SetUp() override { restart("fp32"); }

  /// The refusal of a load, which must leave `job` as it was.
  std::string refusal_to_load(Job& job, const std::string& tag = "",
                              const LoadOptions& options = {}) const {
    const size_t before = job.fingerprint();
    std::string refusal = refusal_of([&] { job.load(folder, tag, options); });
    EXPECT_EQ(job.fingerprint(), before) << refusal;
    return refusal;
  }

  const ScratchFolder scratch;
  const fs::path folder = scratch.path / "run";
};

}  // namespace mezzo::test::store
