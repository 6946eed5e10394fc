#include "on_ranks.h"

#include <unistd.h>

#include <cmath>
#include <string_view>

namespace mezzo::test::zero {

testing::AssertionResult same_on_all_ranks(const Tensor& tensor) {
  const Tensor values = tensor.detach().cpu().contiguous().clone();
  const std::string_view bytes(static_cast<const char*>(values.data_ptr()), values.nbytes());
  // Small, so that rounding in the mean cannot hide a difference of one.
  const auto digest = static_cast<double>(std::hash<std::string_view>()(bytes) % 65536);
  if (std::abs(average(digest) - digest) < 0.1) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the ranks have different bits";
}

Tensor& first_moment(optim::Optimizer& optimizer, const Tensor& parameter) {
  optim::OptimizerParamState& state = *optimizer.state().at(parameter.unsafeGetTensorImpl());
  if (auto* of_sgd = dynamic_cast<optim::SGDParamState*>(&state)) return of_sgd->momentum_buffer();
  return dynamic_cast<optim::AdamParamState&>(state).exp_avg();
}

void OnRanks::SetUp() {
  if (is("cuda") && !torch::cuda::is_available()) GTEST_SKIP() << "no CUDA device";
  restart(precision_name(), {kScale});
}

void OnRanks::TearDown() {
  if (IsSkipped()) return;
  barrier();
  if (rank() == 0 && !folder_.empty()) std::filesystem::remove_all(folder_);
}

std::filesystem::path OnRanks::folder() {
  if (!folder_.empty()) return folder_;
  // Rank 0 may still be removing the last test's.
  static int count = 0;
  const auto job_id = std::llround(average(static_cast<double>(getpid())));
  folder_ =
      testing::TempDir() + "mezzo_zero_" + std::to_string(job_id) + "_" + std::to_string(++count);
  if (rank() == 0) {
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directory(folder_);
  }
  barrier();
  return folder_;
}

std::string OnRanks::json(const std::string& layout) const {
  std::string text = "{" + keys;
  if (is("fp16")) text += R"("fp16": {"enabled": true, "initial_scale_power": 10},)";
  if (is("bf16")) text += R"("bf16": {"enabled": true},)";
  text += R"("gradient_accumulation_steps": )" + std::to_string(accumulation_steps) + ",";
  return text + zero_key(layout) + "}";
}

void OnRanks::start(const MakeModel& make_jobs_model) {
  barrier();
  job.reset();
  restart(precision_name(), {kScale});
  if (is("converted")) restart_with_config(json(GetParam()));
  const Net original = make_model();
  reference = Job::plain(original, make_optimizer(original->parameters()), accumulation_steps);
  initial = values_of(original);
  job = make_job(make_jobs_model());
}

Job OnRanks::make_job(const Net& model, const std::string& layout) const {
  Job::Optimizer optimizer = make_optimizer(model->parameters());
  if (is("engine")) {
    return Job::with_engine(model, std::move(optimizer), Config::from_json(json(layout)));
  }
  if (attaches) attach(model);
  return Job::converted(model, std::move(optimizer));
}

void OnRanks::on_both(const std::function<void(Job&)>& program) {
  program(*reference);
  program(*job);
}

void OnRanks::train_both(int first, int end) {
  on_both([&](Job& each) { each.train(first, end); });
}

testing::AssertionResult OnRanks::followed(double limit_in_16_bits) {
  const Tensor actual = values_of(job->model), expected = values_of(reference->model);
  // Masters are gathered from their owners, so only this can tell that a rank's copy is stale.
  std::vector<Tensor> as_ops_see_them;
  for (const Tensor& parameter : job->model->parameters()) {
    as_ops_see_them.push_back(parameter.detach().to(torch::kFloat).flatten());
  }
  const Tensor copies = torch::cat(as_ops_see_them).cpu();
  if (auto same = same_on_all_ranks(torch::cat({actual, copies})); !same) return same;
  if (auto fresh = near(copies, actual, is("bf16") ? 4e-3 : 5e-4); !fresh) {
    return fresh << ", between the parameters and their masters";
  }
  if (is("fp32")) {
    if (near(initial, expected, 1e-3)) return testing::AssertionFailure() << "nothing has moved";
    return near(actual, expected, limit());
  }
  if (initial.equal(expected)) return testing::AssertionFailure() << "nothing has moved";
  return near(actual - initial, expected - initial, limit_in_16_bits);
}

}  // namespace mezzo::test::zero
