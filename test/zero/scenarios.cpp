// Whole jobs for test_jobs.py, most of which end badly. The config is MEZZO_CONFIG's. Results are
// printed as `name value`.
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <thread>

#include "job.h"
#include "store_faults.h"

namespace {

using namespace mezzo;
using namespace mezzo::test::zero;
namespace store = mezzo::test::store;
using Arguments = std::vector<std::string>;
using namespace std::chrono_literals;

constexpr const char* kRun = "run";

Job engine_job() {
  const Net model = make_net(torch::kCPU);
  return Job::with_engine(model, adam(model->parameters()), Config::from_environment(""));
}

Job converted_job(const Net& model = make_net(torch::kCPU)) {
  Job job = Job::converted(model, adam(model->parameters()));
  attach(model);
  return job;
}

void save_at(Job& job, int next) { job.engine->save_checkpoint(kRun, "", {{"next", next}}); }

int load_last(Job& job) {
  return has_checkpoint(kRun) ? job.engine->load_checkpoint(kRun).client_state.get<int>("next") : 0;
}

/// How far `job` is from one process that has trained up to that micro-batch.
double error_at(const Job& job, int end) {
  const Net model = make_net(torch::kCPU);
  Job::plain(model, adam(model->parameters()), job.engine->gradient_accumulation_steps())
      .train(0, end);
  const Tensor error = (values_of(job.model) - values_of(model)).norm() / values_of(model).norm();
  return average(error.item<double>());
}

/// END: goes on from the last checkpoint to that micro-batch, and compares with one process.
void resume(const Arguments& arguments) {
  const int end = std::stoi(arguments.at(0));
  Job job = engine_job();
  const int first = load_last(job);
  job.train(first, end);
  save_at(job, end);
  std::printf("first %d error %g\n", first, error_at(job, end));
}

/// Takes pointers before the model is sharded, and reads and writes through them as it trains.
void keep_pointers(const Arguments& /*arguments*/) {
  const auto train = [](const std::function<Job(const Net&)>& make_job) {
    const Net model = make_net(torch::kCPU);
    auto* written = model->branch->weight.detach()[1].data_ptr<float>();
    auto* bias = model->input->bias.mutable_data_ptr<float>();
    const auto* read = model->input->weight.const_data_ptr<float>();
    const auto rows = model->output->weight.accessor<float, 2>();
    Job job = make_job(model);
    std::vector<float> seen;
    for (int number = 0; number < 4; ++number) {
      written[2] = bias[0] = 0.5;
      job.train(number, number + 1);
      seen.insert(seen.end(), {written[2], written[3], bias[0], read[4], rows[0][1]});
    }
    const Tensor last = torch::stack({model->branch->weight[1][2], model->branch->weight[1][3],
                                      model->input->bias[0], model->input->weight[0][4],
                                      model->output->weight[0][1]});
    const Tensor all = torch::tensor(seen);
    return std::pair(all, (all.slice(0, -5) - last).abs().max().item<double>());
  };
  const Tensor expected =
      train([](const Net& model) { return Job::plain(model, sgd(model->parameters())); }).first;
  for (const bool has_engine : {false, true}) {
    const auto [seen, lag] = train([&](const Net& model) {
      if (has_engine)
        return Job::with_engine(model, sgd(model->parameters()), Config::from_environment(""));
      attach(model);
      return Job::converted(model, sgd(model->parameters()));
    });
    const auto error = (seen - expected).abs().max().item<double>();
    const double mean_lag = average(lag), mean_error = average(error);
    std::printf("lag %g error %g\n", mean_lag, mean_error);
  }
}

/// same|different: the batches that the ranks get.
void feed(const Arguments& arguments) {
  Job job = converted_job();
  for (int number = 0; number < 6; ++number) {
    const int share = arguments.at(0) == "same" ? 0 : rank();
    job.backward(job.loss_on(whole_batch(number, torch::kCPU).share_of(share)));
    job.step_and_clear();
  }
}

/// The others have returned by the time that the first rank saves.
void save_last(const Arguments& /*arguments*/) {
  Job job = converted_job();
  job.train(0, 2);
  const Tensor expected = values_of(job.model);
  if (rank() != 0) return;
  std::this_thread::sleep_for(300ms);
  mezzo::save(job.model, "model.pt");
  Net loaded = make_net(torch::kCPU);
  torch::load(loaded, "model.pt");
  std::printf("error %g\n", (values_of(loaded) - expected).norm().item<double>());
}

/// CALL: one that all ranks must make, and only the first does.
void disagree(const Arguments& arguments) {
  const std::string& call = arguments.at(0);
  Job job = call.find("checkpoint") == std::string::npos ? converted_job() : engine_job();
  const std::map<std::string, std::function<void()>> calls{
      {"write", [&] { weight(job.model->input->weight).data().mul_(2); }},
      {"backward", [&] { job.backward(job.loss(9)); }},
      {"clip", [&] { job.clip(1); }},
      {"step", [&] { job.step(); }},
      {"set_rate", [&] { job.optimizer->param_groups().front().options().set_lr(0.5); }},
      {"load", [&] { mezzo::load(job.model, "model.pt"); }},
      {"save_checkpoint", [&] { save_at(job, 2); }},
      {"load_checkpoint", [&] { job.engine->load_checkpoint(kRun); }}};
  job.train(0, 1);
  job.engine ? save_at(job, 1) : mezzo::save(job.model, "model.pt");
  if (rank() == 0 && job.engine) calls.at(call)();
  job.backward(job.loss(1));
  if (rank() == 0 && !job.engine) calls.at(call)();
  job.step_and_clear();
  job.train(2, 4);
}

/// RANK: the one that has a batch fewer.
void end_early(const Arguments& arguments) {
  converted_job().train(0, rank() == std::stoi(arguments.at(0)) ? 2 : 3);
}

/// RANK kill|stop|sleep: what befalls it, between a forward and a backward pass.
void fail(const Arguments& arguments) {
  Job job = engine_job();
  job.train(0, 4);
  save_at(job, 4);
  job.train(4, 5);
  const Tensor loss = job.loss(5);
  if (rank() == std::stoi(arguments.at(0))) {
    std::ofstream("failed") << "now";
    if (arguments.at(1) == "kill") std::raise(SIGKILL);
    if (arguments.at(1) == "stop") std::raise(SIGSTOP);
    std::this_thread::sleep_for(1h);
  }
  job.backward(loss);
  job.step();
  job.train(6, 8);
}

/// RANK FRACTION: how much of its part of the third save that rank has done when it is killed.
void die_saving(const Arguments& arguments) {
  Job job = engine_job();
  job.train(0, 2);
  save_at(job, 2);
  job.train(2, 4);
  double calls = 0;
  {
    const store::FaultyDisk counting;
    save_at(job, 4);
    calls = static_cast<double>(counting.calls.size());
  }
  job.train(4, 6);
  const bool is_doomed = rank() == std::stoi(arguments.at(0));
  const store::FaultyDisk disk(is_doomed ? store::Fault::kill : store::Fault::none,
                               static_cast<size_t>(calls * std::stod(arguments.at(1))));
  save_at(job, 6);
}

/// SEED: resumes, checks what it finds, and saves in every way until some rank is killed. The file
/// `saved` has a line for each checkpoint that the program knew to be on the disk.
void die_at_random(const Arguments& arguments) {
  std::mt19937 random(std::stoi(arguments.at(0)));
  Job job = engine_job();
  int next = load_last(job);
  if (next > 0 && std::filesystem::exists("model.pt")) {
    Net loaded = make_net(torch::kCPU);
    torch::load(loaded, "model.pt");
  }
  std::printf("first %d error %g\n", next, error_at(job, next));
  std::fflush(stdout);

  const auto save_once = [&] {
    job.train(next, next + 1);
    const SaveOptions options{true, /*keep_last=*/1, /*background=*/random() % 3 != 0};
    job.engine->save_checkpoint(kRun, random() % 2 == 0 ? "same" : "", {{"next", ++next}}, options);
    mezzo::save(job.model, "model.pt");
    job.engine->wait_for_checkpoint();
    if (rank() == 0) std::ofstream("saved", std::ios::app) << next << '\n';
  };
  // The kill comes at any point of about one more round, however fast the disk is.
  save_once();
  const auto start = std::chrono::steady_clock::now();
  save_once();
  const auto delay = (std::chrono::steady_clock::now() - start) * (random() % 1000) / 1000;
  if (static_cast<int>(random() % world_size()) == rank()) {
    std::thread([delay] {
      std::this_thread::sleep_for(delay);
      std::raise(SIGKILL);
    }).detach();
  }
  for (;;) save_once();
}

/// return|exit: how it ends, with a save under way.
void leave_saving(const Arguments& arguments) {
  Job job = engine_job();
  job.train(0, 3);
  job.engine->save_checkpoint(kRun, "", {{"next", 3}}, {true, 0, /*background=*/true});
  if (arguments.at(0) == "exit") std::exit(0);
}

double status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) continue;
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

/// BYTES: how much more memory a rank may map, for each parameter of a large model.
void train_under_cap(const Arguments& arguments) {
  constexpr int kDepth = 96, kLayerWidth = 512;
  constexpr double kParameters = double{kDepth} * kLayerWidth * kLayerWidth;
  const auto build = [](int depth) {
    return make_net(torch::kCPU, [&] {
      return deep_layers(depth, kLayerWidth, [](nn::Linear& layer) { shard(layer); });
    });
  };
  // Threads, the transport and LibTorch's caches are there before the cap.
  converted_job(build(1)).train(0, 2);
  const auto bytes =
      static_cast<rlim_t>(status_bytes("VmData:") + std::stod(arguments.at(0)) * kParameters);
  const rlimit cap{bytes, bytes};
  if (setrlimit(RLIMIT_DATA, &cap) != 0) throw std::runtime_error("cannot set the cap");

  const double resident = status_bytes("VmRSS:");
  const auto peak = [&] { return (status_bytes("VmHWM:") - resident) / kParameters; };
  const Net model = build(kDepth);
  const double built = peak();
  Job job = converted_job(model);
  job.optimizer->param_groups()[0].options().set_lr(1e-3);
  for (int update = 0; update < 3; ++update) {
    const Tensor loss = job.loss(0);
    job.backward(loss);
    job.step_and_clear();
    std::printf("loss %g built %.2f peak %.2f\n", average(loss.item<double>()), built, peak());
  }
}

/// The launcher ends all ranks when one exits, so each first gives the others time to report.
void report(const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  if (dynamic_cast<const Error*>(&error) == nullptr) return;
  const auto file_of = [](int which) { return "error." + std::to_string(which); };
  std::ofstream(file_of(rank())) << error.what();
  const auto deadline = std::chrono::steady_clock::now() + 3s;
  for (int which = 0; which < world_size(); ++which) {
    std::error_code absent;
    while ((std::filesystem::file_size(file_of(which), absent) == 0 || absent) &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(10ms);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const Arguments words(argv + 1, argv + argc);
  const std::map<std::string, void (*)(const Arguments&)> scenarios{
      {"resume", resume},
      {"feed", feed},
      {"keep_pointers", keep_pointers},
      {"save_last", save_last},
      {"disagree", disagree},
      {"end_early", end_early},
      {"fail", fail},
      {"die_saving", die_saving},
      {"die_at_random", die_at_random},
      {"leave_saving", leave_saving},
      {"train_under_cap", train_under_cap}};
  try {
    scenarios.at(words.at(0))({words.begin() + 1, words.end()});
  } catch (const std::exception& error) {
    report(error);
    return 1;
  }
  return 0;
}
