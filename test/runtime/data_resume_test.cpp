// Programs that stop and resume with mezzo::save and mezzo::load, or with an engine's checkpoint.
#include <cstring>
#include <numeric>

#include "configured.h"
#include "data_fixture.h"

namespace mezzo::test {
namespace {

using Loader = detail::LoaderPointer<Numbers, RandomSampler>;

/// A process of a program with dropout. Five batches make an epoch.
struct Process {
  static constexpr int kEpoch = 5;

  Process(const std::string& config, std::string files, bool has_engine, int seed)
      : folder(std::move(files)) {
    config.empty() ? restart("fp32") : restart_with_config(config);
    torch::manual_seed(seed);
    model = nn::Sequential(nn::Linear(1, 8), nn::Dropout(0.25), nn::Linear(8, 1));
    optimizer =
        std::make_shared<optim::SGD>(model->parameters(), optim::SGDOptions(0.01).momentum(0.5));
    if (has_engine) engine.emplace(initialize(model, optimizer, Config::from_json(config)));
  }

  static Loader new_loader(size_t workers = 0) {
    return mezzo::make_data_loader(Numbers(14), DataLoaderOptions(3).workers(workers));
  }

  /// For a program that has one loader. An engine loads after it, since a new sampler draws.
  Loader loader(size_t workers = 0) {
    Loader made = new_loader(workers);
    if (engine && step > 0) load();
    return made;
  }

  /// Returns whether to go on.
  bool train(const Indices& batch) {
    const Tensor x =
        torch::tensor(std::vector<int64_t>(batch.begin(), batch.end())).view({-1, 1}) / 9;
    const auto forward = [&] { return model->forward(x); };
    const Tensor loss = torch::mse_loss(engine ? engine->run(forward) : autocast(forward), x);
    if (engine) {
      engine->backward(loss);
      engine->step();
    } else {
      optimizer->zero_grad();
      backward(loss);
      mezzo::step(*optimizer);
    }
    batches.push_back(batch);
    return ++step < stop;
  }

  void save() const {
    if (engine) {
      engine->save_checkpoint(folder);
      return;
    }
    std::filesystem::create_directories(folder);
    mezzo::save(model, folder + "/model.pt");
    mezzo::save(*optimizer, folder + "/optimizer.pt");
  }

  void load() {
    if (engine) {
      engine->load_checkpoint(folder);
      return;
    }
    mezzo::load(model, folder + "/model.pt");
    mezzo::load(*optimizer, folder + "/optimizer.pt");
  }

  std::string folder;
  nn::Sequential model{nullptr};
  std::shared_ptr<optim::SGD> optimizer;
  std::optional<Engine<nn::SequentialImpl>> engine;
  int step = 0;
  int stop = 0;
  Batches batches;
};

/// The usual loop, which counts its steps.
void count_steps(Process& run, size_t workers = 0) {
  const Loader loader = run.loader(workers);
  while (run.step < run.stop) {
    for (const Indices& batch : *loader) {
      if (!run.train(batch)) break;
    }
  }
}

class Resume : public Configured {
 protected:
  using Program = std::function<void(Process&)>;
  static constexpr int kEnd = 19;

  Process run(const Program& program, int first, int stop, int seed = 1) const {
    Process process(settings, folder(), has_engine, seed);
    if (first > 0) process.load();
    process.step = first;
    process.stop = stop;
    program(process);
    process.save();
    return process;
  }

  /// With an engine and without, stopped at each of `stops` in turn.
  void expect_unbroken(const Program& program, const std::vector<int>& stops) {
    for (const bool as_engine : {false, true}) {
      SCOPED_TRACE(as_engine ? "engine" : "converted");
      has_engine = as_engine;
      const Process whole = run(program, 0, kEnd);
      const Tensor expected = masters_of(*whole.model);
      const double scale = loss_scale();
      Batches batches;
      int first = 0;
      for (const int stop : stops) {
        const Batches leg = run(program, std::exchange(first, stop), stop).batches;
        batches.insert(batches.end(), leg.begin(), leg.end());
      }
      const Process last = run(program, first, kEnd);
      batches.insert(batches.end(), last.batches.begin(), last.batches.end());
      EXPECT_EQ(batches, whole.batches);
      EXPECT_TRUE(masters_of(*last.model).equal(expected));
      EXPECT_EQ(loss_scale(), scale);
    }
  }

  void SetUp() override {
    Configured::SetUp();
    settings = R"({"gradient_accumulation_steps": 3, )" + std::string(kSchedule) + "}}," +
               (is_fp16() ? R"("fp16": {"enabled": true, "initial_scale_power": 4,
                                        "loss_scale_window": 2}})"
                          : R"("bf16": {"enabled": true}})");
  }

  static constexpr const char* kSchedule = R"("scheduler": {"type": "WarmupDecayLR",
      "params": {"warmup_num_steps": 2, "warmup_max_lr": 0.05, "total_num_steps": 8)";
  std::string settings;
  bool has_engine = false;
};
MEZZO_TEST_ON(Resume, "cpu_fp16", "cpu_bf16");

TEST_P(Resume, IsTheUnbrokenRunWhereverItStops) {
  for (const size_t workers : {0, 2})
    expect_unbroken([&](Process& each) { count_steps(each, workers); }, {2, 3, 5, 7, 13});
}

TEST_P(Resume, AProgramThatSkipsItsOwnBatchesSkipsThemOnce) {
  for (const size_t workers : {0, 2}) {
    const auto skipping = [&](Process& each) {
      const Loader loader = each.loader(workers);
      for (int skips = each.step % Process::kEpoch; each.step < each.stop;) {
        for (const Indices& batch : *loader) {
          if (skips-- <= 0 && !each.train(batch)) break;
        }
      }
    };
    expect_unbroken(skipping, {3, 4, 6, 10, 12});
  }
}

TEST_P(Resume, AProgramMayLookAtABatchOrEvaluateFirst) {
  const auto looking = [](Process& each) {
    const Loader loader = each.loader();
    *loader->begin();
    {
      const torch::NoGradGuard evaluation;
      EXPECT_EQ(pass_over(loader).size(), Process::kEpoch);
    }
    while (each.step < each.stop) {
      for (const Indices& batch : *loader) {
        if (!each.train(batch)) break;
      }
    }
  };
  expect_unbroken(looking, {2, 8});
}

TEST_P(Resume, AProgramMaySeedEachEpochOrMakeALoaderForIt) {
  for (const bool seeds : {false, true}) {
    const auto by_epoch = [&](Process& each) {
      while (each.step < each.stop) {
        if (seeds) torch::manual_seed(100 + each.step / Process::kEpoch);
        const Loader loader = Process::new_loader();
        for (const Indices& batch : *loader) {
          if (!each.train(batch)) break;
        }
      }
    };
    expect_unbroken(by_epoch, {7, 10, 15});
  }
}

TEST_P(Resume, AProgramMayReadAheadOrCutItsEpochsShort) {
  const auto reading_ahead = [](Process& each) {
    const Loader loader = each.loader();
    while (each.step < each.stop) {
      for (auto next = loader->begin(); next != loader->end();) {
        const Indices batch = *next;
        ++next;
        if (!each.train(batch)) break;
      }
    }
  };
  expect_unbroken(reading_ahead, {3, 6, 9});
  const auto short_epochs = [](Process& each) {
    const Loader loader = each.loader();
    while (each.step < each.stop) {
      for (const Indices& batch : *loader) {
        if (!each.train(batch) || each.step % 2 == 0) break;
      }
    }
  };
  expect_unbroken(short_epochs, {4, 7, 10});
}

TEST_P(Resume, AnotherSeedOrAReloadGivesNewBatches) {
  const auto program = [](Process& each) { count_steps(each); };
  const auto resumed_with = [&](int seed) {
    run(program, 0, 5);
    return run(program, 5, 10, seed).batches;
  };
  EXPECT_NE(resumed_with(1), resumed_with(2));

  const Batches both = run(
                           [&](Process& each) {
                             each.stop = 2;
                             count_steps(each);
                             each.save();
                             for (int attempt = 0; attempt < 2; ++attempt) {
                               each.load();
                               each.stop += 2;
                               count_steps(each);
                             }
                           },
                           0, 0)
                           .batches;
  EXPECT_NE(both.at(2), both.at(4));
}

TEST_P(Resume, TheFilesArePlainAndFp32WithNoConfigIsTheOriginal) {
  const auto program = [](Process& each) { count_steps(each); };
  const Batches first = run(program, 0, 2).batches;
  Process plain("", folder(), false, 1);
  torch::load(plain.model, folder() + "/model.pt");
  torch::load(*plain.optimizer, folder() + "/optimizer.pt");

  settings.clear();
  EXPECT_EQ(run(program, 2, 4).batches, first);
  EXPECT_THAT(contents_of("optimizer.pt"), testing::Not(testing::HasSubstr("mezzo_")));
}

TEST_P(Resume, TheLossScaleNeedsNoConfig) {
  restart("fp16", {kScale});
  optim::SGD optimizer(model->parameters(), 0.1);
  backward(loss_in_region() * 1000);
  step(optimizer);
  const double lowered = loss_scale();
  ASSERT_LT(lowered, kScale);
  std::stringstream file;
  mezzo::save(optimizer, file);
  restart("fp16", {kScale});
  mezzo::load(optimizer, file);
  EXPECT_EQ(loss_scale(), lowered);
}

TEST_P(Resume, AScheduleThatTheUserHasMovedIsNotMovedAgain) {
  const auto program = [](Process& each) { count_steps(each); };
  const Tensor expected = masters_of(*run(program, 0, kEnd).model);
  run(program, 0, 9);
  settings.insert(settings.find(kSchedule) + std::strlen(kSchedule),
                  R"(, "last_batch_iteration": 2)");
  EXPECT_TRUE(masters_of(*run(program, 9, kEnd).model).equal(expected));
}

TEST_P(Resume, TwoPhasesOptimizersMayBothBeLoadedAndTheBatchMayShrink) {
  optim::SGD first(model->parameters(), 0.1), second(model->parameters(), 0.1);
  const auto micro_batch = [&] {
    first.zero_grad();
    backward(loss_in_region());
    return static_cast<bool>(step(first));
  };
  convert_with(R"("gradient_accumulation_steps": 4)");
  for (int i = 0; i < 3; ++i) EXPECT_FALSE(micro_batch());
  std::stringstream of_first, of_second;
  mezzo::save(first, of_first);
  mezzo::save(second, of_second);

  convert_with(R"("gradient_accumulation_steps": 2)");
  mezzo::load(first, of_first);
  mezzo::load(second, of_second);
  EXPECT_TRUE(micro_batch());
  optim::SGD reference(original->parameters(), 0.1);
  step_original(reference);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(Resume, APassGoesOnAtAnotherRankCountAndBatchSize) {
  const auto train_on = [](const auto& loader, size_t count, Indices& seen) {
    for (const Indices& batch : *loader) {
      seen.insert(seen.end(), batch.begin(), batch.end());
      test_context().loaders.count_training_call();
      if (--count == 0) break;
    }
  };
  Indices seen;
  train_on(mezzo::make_data_loader(Numbers(29), 5), 1, seen);
  const std::string saved = test_context().loaders.saved(torch::kCPU);
  RanksInTurn job(3);
  for (const size_t rank : {0, 1, 2}) {
    restart("bf16");
    test_context().loaders.restore({saved, torch::kCPU},
                                   detail::data::Loaders::Resumer::converted_program);
    train_on(job.loader(rank, 29, RandomSampler(29), 2), 99, seen);
  }
  Indices all(29);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_THAT(seen, testing::UnorderedElementsAreArray(all));
}

TEST_P(Resume, ASamplerThatResumesByItselfIsLeftAlone) {
  struct FromOffset : SequentialSampler {
    explicit FromOffset(size_t first) : SequentialSampler(14), offset(first) {}
    void reset(std::optional<size_t> /*size*/ = {}) override {
      SequentialSampler::reset();
      if (offset > 0) next(std::exchange(offset, 0));
    }
    size_t offset;
  };
  const auto program = [](Process& each) {
    const auto loader = mezzo::make_data_loader(Numbers(14), FromOffset(size_t{3} * each.step), 3);
    for (const Indices& batch : *loader) {
      if (!each.train(batch)) break;
    }
  };
  run(program, 0, 2);
  EXPECT_EQ(run(program, 2, 3).batches, (Batches{{6, 7, 8}}));
}

}  // namespace
}  // namespace mezzo::test
