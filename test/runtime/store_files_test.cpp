// Single files: those of mezzo::save, exports, and safetensors from elsewhere.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "checkpoint/safetensors.h"
#include "store_faults.h"
#include "store_fixture.h"

namespace mezzo::test::store {
namespace {

class StoreSave : public InScratchFolder {
 protected:
  bool holds_model(const fs::path& file) const {
    nn::Linear loaded(4, 4);
    torch::load(loaded, file.string());
    return loaded->weight.equal(model->weight);
  }

  const std::string path = scratch.path / "model.pt";
  const nn::Linear model{4, 4};
};

TEST_F(StoreSave, WritesTheBytesOfTorchSave) {
  torch::save(model, path);
  const std::string expected = read_file(path);
  fs::remove(path);
  mezzo::save(model, path);
  EXPECT_TRUE(tree_of(scratch.path) ==
              (std::map<std::string, std::string>{{"model.pt", expected}}));
}

TEST_F(StoreSave, AKillOrAFullDiskLeavesTheOldFileOrTheNew) {
  for (const bool has_second_name : {false, true}) {
    const auto start_over = [&] {
      write_file(path, "old");
      fs::remove(path + ".mezzo-saving");
      fs::remove(scratch.path / "second");
      if (has_second_name) fs::create_hard_link(path, scratch.path / "second");
    };
    const auto save = [&] { mezzo::save(model, path); };
    start_over();
    std::vector<FaultyDisk::Call> calls;
    {
      const FaultyDisk disk;
      save();
      calls = disk.calls;
    }
    size_t commit = 0;
    while (calls.at(commit).name != "rename") ++commit;
    EXPECT_EQ(calls.at(commit - 1).name, "fsync");
    EXPECT_EQ(calls.back().name, "fsync");
    EXPECT_TRUE(fs::equivalent(calls.back().path, scratch.path));
    for (size_t call = 0; call < calls.size(); call += call + 12 < commit ? 11 : 1) {
      SCOPED_TRACE(call);
      start_over();
      ASSERT_TRUE(is_killed_at(call, save));
      EXPECT_TRUE(call <= commit ? read_file(path) == "old" : holds_model(path));
      if (call >= commit) continue;
      const FaultyDisk disk(Fault::disk_fills, call);
      EXPECT_THAT(refusal_of(save), AllOf(HasSubstr(path), HasSubstr("No space")));
      EXPECT_EQ(read_file(path), "old");
      EXPECT_EQ(tree_of(scratch.path).size(), has_second_name ? 2U : 1U);
    }
  }
}

TEST_F(StoreSave, KeepsTheModeAndWritesThroughLinks) {
  const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  write_file(path, "old");
  fs::permissions(path, mode);
  fs::create_symlink("model.pt", scratch.path / "link");
  mezzo::save(model, scratch.path / "link");
  EXPECT_TRUE(fs::is_symlink(scratch.path / "link") && holds_model(path));
  EXPECT_EQ(fs::status(path).permissions(), mode);

  fs::create_hard_link(path, scratch.path / "second");
  model->weight.data().add_(1);
  mezzo::save(model, path);
  EXPECT_TRUE(fs::equivalent(path, scratch.path / "second") && holds_model(path));

  fs::create_symlink("new.pt", scratch.path / "dangling");
  mezzo::save(model, scratch.path / "dangling");
  EXPECT_TRUE(holds_model(scratch.path / "new.pt"));
  EXPECT_EQ(tree_of(scratch.path).size(), 5U);
}

TEST_F(StoreSave, TakesTheOddTargetsThatTorchSaveTakes) {
  const fs::path longest = scratch.path / std::string(255, 'a');
  mezzo::save(model, longest);
  EXPECT_TRUE(holds_model(longest));

  const fs::path pipe = scratch.path / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const int end = ::open(pipe.c_str(), O_RDWR);
  mezzo::save(model, pipe);
  std::string bytes(1 << 16, '\0');
  bytes.resize(::read(end, bytes.data(), bytes.size()));
  ::close(end);
  write_file(path, bytes);
  EXPECT_TRUE(fs::is_fifo(pipe) && holds_model(path));

  write_file(path, "old");
  const int open_file = ::open(path.c_str(), O_RDWR);
  const std::string by_number = c10::str("/proc/self/fd/", open_file);
  mezzo::save(model, by_number);
  EXPECT_TRUE(holds_model(by_number));
  ::close(open_file);

  EXPECT_THROW(mezzo::save(model, scratch.path / "absent" / "model.pt"), c10::Error);
  EXPECT_THROW(mezzo::save(model, scratch.path), c10::Error);
}

TEST_F(StoreSave, TwoAtOnceLeaveAWholeFile) {
  const auto save_often = [&] {
    const FaultyDisk no_fsync;
    for (int i = 0; i < 10; ++i) EXPECT_NO_THROW(mezzo::save(model, path));
  };
  std::thread other(save_often);
  save_often();
  other.join();
  EXPECT_TRUE(holds_model(path));
  EXPECT_EQ(tree_of(scratch.path).size(), 1U);
}

class StoreSafetensors : public InScratchFolder {
 protected:
  using Tensors = std::map<std::string, Tensor>;

  static void write_tensors(const fs::path& to, const Tensors& tensors) {
    std::vector<detail::checkpoint::NamedTensor> entries;
    for (const auto& [name, tensor] : tensors)
      entries.push_back({name, tensor, tensor.scalar_type()});
    fs::remove(to);
    detail::checkpoint::OutputFile file(to);
    detail::checkpoint::write_safetensors(file, entries);
  }

  /// The refusal of a load, which must leave the model as it was.
  std::string refusal_for(const std::shared_ptr<nn::Module>& model, bool strict = true) const {
    const std::string before = Job{model}.weight_bits();
    std::string refusal = refusal_of([&] { load_safetensors(model, path, {strict}); });
    EXPECT_TRUE(Job{model}.weight_bits() == before) << refusal;
    return refusal;
  }

  const std::string path = scratch.path / "model.safetensors";
};

TEST_F(StoreSafetensors, AnyFloatTypeFillsAModelHoweverItIsHeld) {
  nn::Linear model(3, 2);
  const nn::Module& constant = *model;
  for (const auto type :
       {c10::kFloat, c10::kDouble, c10::kHalf, c10::kBFloat16, c10::kFloat8_e4m3fn}) {
    const Tensor values = torch::randn({2, 3}).to(type);
    write_tensors(path, {{"weight", values}, {"bias", torch::ones(2)}});
    load_safetensors(model, path);
    EXPECT_TRUE(near(model->weight, values.to(torch::kFloat), 0));
    EXPECT_TRUE(model->weight.requires_grad());
  }
  load_safetensors(constant, path);
  load_safetensors(&constant, path);
  load_safetensors(std::make_unique<nn::LinearImpl>(3, 2), scratch.path);
  EXPECT_THAT(refusal_of([&] { load_safetensors(nn::Linear(nullptr), path); }), HasSubstr("null"));
}

TEST_F(StoreSafetensors, AnExportComesBackIntoMastersAndOddBuffers) {
  restart("bf16");
  const auto build = [] {
    return Job{module_with({{"a/b", torch::randn({2, 3}).t()}},
                           {{"count", torch::randint(99, {})},
                            {"edges", torch::randn({3, 3}).relu().to_sparse()},
                            {"phase", torch::randn(2, torch::kComplexDouble)}})};
  };
  const Job saved = build(), loaded = build();
  lower_weights(loaded.model);
  export_weights(saved.model, path);
  load_safetensors(loaded.model, path);
  EXPECT_TRUE(loaded.weight_bits() == saved.weight_bits());
}

TEST_F(StoreSafetensors, AnIndexJoinsSeveralFiles) {
  const nn::Linear saved(3, 2), loaded(3, 2);
  write_tensors(scratch.path / "1.safetensors", {{"weight", saved->weight.detach()}});
  write_tensors(scratch.path / "2.safetensors", {{"bias", saved->bias.detach()}});
  const std::string index = path + ".index.json";
  write_file(index, R"({"weight_map": {"weight": "1.safetensors", "bias": "2.safetensors"}})");
  load_safetensors(loaded, scratch.path);
  EXPECT_TRUE(Job{loaded.ptr()}.weight_bits() == Job{saved.ptr()}.weight_bits());

  const auto refusal = [&] { return refusal_of([&] { load_safetensors(loaded, index); }); };
  fs::remove(scratch.path / "2.safetensors");
  EXPECT_THAT(refusal(), HasSubstr("2.safetensors"));
  write_file(index, R"({"weight_map": {"bias": "1.safetensors"}})");
  EXPECT_THAT(refusal(), HasSubstr("lists 'bias', but '1.safetensors' does not hold it"));
  write_file(index, "{}");
  EXPECT_THAT(refusal(), HasSubstr("is not an index"));
}

TEST_F(StoreSafetensors, ATiedWeightNeedsOneOfItsNames) {
  const Tensor shared = torch::zeros(2), values = torch::randn(2);
  const auto model = module_with({{"a", shared}, {"b", shared}});
  for (const Tensors& file :
       {Tensors{{"a", values}}, Tensors{{"b", values}}, Tensors{{"a", values}, {"b", values}}}) {
    shared.data().zero_();
    write_tensors(path, file);
    load_safetensors(model, path);
    EXPECT_TRUE(shared.equal(values));
  }
  write_tensors(path, {{"a", values}, {"b", values + 1}});
  EXPECT_THAT(refusal_for(model), HasSubstr("tied here, but different in the file: a and b"));
}

TEST_F(StoreSafetensors, NamesEveryMismatchAndChangesNothing) {
  const auto model = module_with({{"a", torch::zeros(2)}, {"b", torch::zeros(2)}});
  write_tensors(path, {{"a", torch::ones(2)}, {"c", torch::ones(2)}});
  EXPECT_THAT(refusal_for(model),
              AllOf(HasSubstr("missing from the file: b"), HasSubstr("extra in the file: c")));
  const UnmatchedNames unmatched = load_safetensors(model, path, {/*strict=*/false});
  EXPECT_THAT(unmatched.missing, testing::ElementsAre("b"));
  EXPECT_THAT(unmatched.extra, testing::ElementsAre("c"));
  EXPECT_TRUE(model->parameters()[0].equal(torch::ones(2)));

  write_tensors(path, {{"a", torch::ones(2, torch::kLong)}, {"b", torch::ones(3)}});
  EXPECT_THAT(refusal_for(model, false), AllOf(HasSubstr("a (Long[2] in the file, Float[2] here)"),
                                               HasSubstr("b (Float[3] in the file")));
  write_tensors(path, {{"model.a", torch::ones(2)}});
  EXPECT_THAT(refusal_for(model, false), HasSubstr("none of the model's names"));
  const std::string whole = read_file(path);
  for (const size_t size : {size_t{0}, size_t{20}, whole.size() - 1}) {
    write_file(path, whole.substr(0, size));
    EXPECT_THAT(refusal_for(model), HasSubstr("is truncated, or is not safetensors"));
  }
  fs::remove(path);
  EXPECT_THAT(refusal_for(model), HasSubstr("No such file"));
}

TEST_F(StoreSafetensors, AnExportCanBe16Bit) {
  const Tensor values = torch::randn(1000) * 1e5;
  const auto model = module_with({{"w", values.clone()}}, {{"count", torch::tensor(257)}});
  export_weights(model, path, {torch::kBFloat16});
  EXPECT_LT(fs::file_size(path), 2500U);
  const auto refusal = [&](const std::string& to, c10::ScalarType type) {
    return refusal_of([&] { export_weights(model, to, {type}); });
  };
  EXPECT_THAT(refusal(path, torch::kHalf), HasSubstr("'w' has values that are too large"));
  EXPECT_THAT(refusal(path, torch::kInt), HasSubstr("the dtype is Int"));
  EXPECT_THAT(refusal(path + ".pt", torch::kBFloat16), HasSubstr("End the name in"));

  load_safetensors(model, path);
  EXPECT_TRUE(model->parameters()[0].equal(values.to(torch::kBFloat16).to(torch::kFloat)));
  EXPECT_EQ(model->buffers()[0].item<int>(), 257);
}

TEST_F(StoreSafetensors, AnExportWithoutFrozenWeightsNeedsItsBase) {
  const Job saved = adapted_job(/*base=*/1, /*adapter=*/2), loaded = adapted_job(1, 3);
  export_weights(saved.model, path, {torch::kFloat, /*frozen=*/false});
  EXPECT_LT(fs::file_size(path), 1000U);
  load_safetensors(loaded.model, path);
  EXPECT_TRUE(loaded.weight_bits() == saved.weight_bits());

  const Job other = adapted_job(4, 3);
  EXPECT_THAT(refusal_for(other.model), HasSubstr("with other values: base"));
  load_safetensors(other.model, path, {/*strict=*/false});
  EXPECT_TRUE(other.model->parameters()[0].equal(saved.model->parameters()[0]));
}

}  // namespace
}  // namespace mezzo::test::store
