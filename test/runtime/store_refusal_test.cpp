#include <cstring>
#include <random>
#include <regex>

#include "checkpoint/checksum.h"
#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"
#include "store_fixture.h"

namespace mezzo::test::store {
namespace {

using detail::checkpoint::checksum_of;

std::string resealed(const std::string& manifest) {
  const std::string rest = manifest.substr(manifest.find('\n') + 1);
  return R"({"xxh3": ")" + checksum_of(rest) + "\",\n" + rest;
}

std::string with_replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class StoreRefusal : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    small_job(1).save(folder, "tag",
                      {{"name", "x"}, {"phase", torch::ones(1, torch::kComplexDouble)}});
    files = tree_of(checkpoint);
    job = small_job(2);
  }

  const fs::path checkpoint = folder / "tag";
  std::map<std::string, std::string> files;
  Job job;
};

TEST_F(StoreRefusal, AnyFlippedBit) {
  const size_t before = job.fingerprint();
  for (const auto& [name, bytes] : files) {
    // Most of the state file is the generator's table.
    for (size_t i = 0; i < bytes.size(); i += i < 1500 || i + 16 > bytes.size() ? 5 : 61) {
      std::string flipped = bytes;
      flipped[i] = static_cast<char>(flipped[i] ^ (1 << i % 8));
      write_file(checkpoint / name, flipped);
      LoadOptions options;
      options.module_only = i % 2 == 0;
      ASSERT_THAT(refusal_of([&] { job.load(folder, "", options); }), HasSubstr("corrupt"))
          << name << " at " << i;
    }
    write_file(checkpoint / name, bytes);
  }
  EXPECT_EQ(job.fingerprint(), before);
}

TEST_F(StoreRefusal, TruncatedLengthenedOrMissingFile) {
  for (const auto& [name, bytes] : files) {
    for (const size_t size : {size_t{0}, size_t{7}, bytes.size() / 2, bytes.size() - 1}) {
      write_file(checkpoint / name, bytes.substr(0, size));
      EXPECT_THAT(refusal_to_load(job), HasSubstr("'" + name + "' is truncated"));
    }
    write_file(checkpoint / name, bytes + " ");
    EXPECT_THAT(refusal_to_load(job), AllOf(HasSubstr(name), HasSubstr("corrupt")));
    fs::remove(checkpoint / name);
    EXPECT_THAT(refusal_to_load(job), HasSubstr(name));
    write_file(checkpoint / name, bytes);
  }
}

TEST_F(StoreRefusal, NewerVersion) {
  write_file(checkpoint / kManifest, resealed("\n\"version\": 3, \"files\": 7}"));
  EXPECT_THAT(refusal_to_load(job), HasSubstr("format version 3, and this release reads up to"));
}

TEST_F(StoreRefusal, ManifestThatLeavesItsFolderOrNestsDeeply) {
  write_file(checkpoint / kManifest,
             resealed(with_replaced(files[kManifest], "\"model-", "\"../tag/model-")));
  EXPECT_THAT(refusal_to_load(job), HasSubstr("not a plain file name"));
  write_file(checkpoint / kManifest, std::string(100000, '['));
  EXPECT_THAT(refusal_to_load(job), HasSubstr("nested too deeply"));
}

TEST_F(StoreRefusal, AnotherModel) {
  job.model = module_with({{"gain", torch::ones(1)}, {"weight", torch::ones({3, 2})}},
                          {{"count", torch::tensor(1.5)}});
  EXPECT_THAT(refusal_to_load(job), AllOf(HasSubstr("missing from the checkpoint: gain"),
                                          HasSubstr("extra in the checkpoint: bias, edges"),
                                          HasSubstr("weight (Float[2, 3] saved, Float[3, 2] here)"),
                                          HasSubstr("count (Long[] saved, Float[] here)")));
  EXPECT_THAT(refusal_to_load(job, "", {/*strict=*/false}), HasSubstr("weight (Float[2, 3]"));

  const Tensor shared = torch::ones(2);
  Job{module_with({{"a", torch::zeros(2)}, {"b", torch::ones(2)}})}.save(folder);
  job.model = module_with({{"a", shared}, {"b", shared}});
  EXPECT_THAT(refusal_to_load(job, "", {true, /*optimizer_state=*/false}),
              HasSubstr("tied here, but saved apart: a and b"));
}

TEST_F(StoreRefusal, AnotherOptimizer) {
  const Parameters all = job.model->parameters();
  job.optimizer = std::make_unique<optim::AdamW>(all);
  EXPECT_THAT(refusal_to_load(job), HasSubstr("saved from Adam, and this one is AdamW"));
  job.optimizer = std::make_unique<optim::Adam>(Parameters{all[0], torch::ones(1)});
  EXPECT_THAT(refusal_to_load(job), AllOf(HasSubstr("missing from the checkpoint's group 0: #0"),
                                          HasSubstr("extra in the checkpoint's group 0: weight")));
  job.optimizer->add_param_group(Parameters{all[1]});
  EXPECT_THAT(refusal_to_load(job), HasSubstr("1 parameter groups, and this one has 2"));
  Job{job.model}.save(folder);
  EXPECT_THAT(refusal_to_load(job), HasSubstr("saved with no optimizer"));
}

TEST_F(StoreRefusal, AnotherAccumulationOnlyWhileMicroBatchesArePending) {
  job.session.accumulation_steps = 8;
  EXPECT_THAT(refusal_to_load(job), HasSubstr("1 of 4 micro-batches, and this run accumulates 8"));
  small_job(4).save(folder);
  job.load(folder);
  EXPECT_EQ(job.session.accumulation_steps, 8);
}

TEST_F(StoreRefusal, MissingOrDanglingLatest) {
  write_file(folder / "latest", "gone");
  EXPECT_THAT(refusal_to_load(job), AllOf(HasSubstr("names 'gone'"), HasSubstr("tags: tag")));
  write_file(folder / "latest", "../run/tag");
  EXPECT_THAT(refusal_to_load(job), HasSubstr("'latest' is corrupt"));
  write_file(folder / "latest", " \n");
  EXPECT_THAT(refusal_to_load(job), HasSubstr("is blank"));
  fs::remove(folder / "latest");
  EXPECT_THAT(refusal_to_load(job), HasSubstr("no file 'latest'"));
  EXPECT_TRUE(has_checkpoint(folder));
  EXPECT_THAT(refusal_to_load(job, "other"), HasSubstr("no tag 'other'"));
  EXPECT_THAT(refusal_of([&] { job.load(checkpoint); }), HasSubstr("Give its parent"));
  fs::remove_all(folder);
  EXPECT_THAT(refusal_to_load(job), HasSubstr("no such folder"));
}

TEST_F(StoreRefusal, SaveThatCouldNotBeLoaded) {
  job.session.loss_scale->scale = 0;
  EXPECT_THAT(refusal_of([&] { job.save(folder, "tag"); }), HasSubstr("0 is not a loss scale"));
  EXPECT_TRUE(tree_of(checkpoint) == files);
}

TEST_F(StoreRefusal, BadTags) {
  const auto before = tree_of(scratch.path);
  for (const std::string& tag :
       std::vector<std::string>{"a/b", "../a", "a\\b", "..", ".", "latest", " ", "a ", "a\nb",
                                ".mezzo-saving", std::string(256, 'a')}) {
    EXPECT_THAT(refusal_of([&] { job.save(folder, tag); }), HasSubstr("the tag '" + tag + "'"));
    EXPECT_THAT(refusal_to_load(job, tag), HasSubstr("the tag '" + tag + "'"));
  }
  EXPECT_TRUE(tree_of(scratch.path) == before);
}

TEST_F(StoreRefusal, DeepSpeedFolderIsNeitherLoadedNorReplaced) {
  write_file(folder / "global_step5" / "mp_rank_00_model_states.pt", "pickle");
  write_file(folder / "latest", "global_step5");
  write_file(folder / "notes", "mine");
  const auto before = tree_of(folder);
  EXPECT_THAT(refusal_to_load(job), HasSubstr("is a DeepSpeed checkpoint"));
  for (const char* tag : {"global_step5", "notes"}) {
    EXPECT_THAT(refusal_of([&] { job.save(folder, tag); }), HasSubstr("not a mezzo checkpoint"));
  }
  EXPECT_THAT(refusal_of([&] {
                detail::checkpoint::export_weights(test_context(), *job.model, checkpoint);
              }),
              HasSubstr("not the name of a regular file"));
  EXPECT_TRUE(tree_of(folder) == before);
}

/// Mostly keeps the text valid JSON, so that the mutation gets past the parser.
std::string mutated_json(std::string text, std::mt19937& random) {
  static const std::vector<std::string> kOddValues{"0",
                                                   "1",
                                                   "-1",
                                                   "3",
                                                   "1099511627776",
                                                   "4611686018427387904",
                                                   "18446744073709551615",
                                                   "1e308",
                                                   "0.5",
                                                   "null",
                                                   "true",
                                                   "[]",
                                                   "{}",
                                                   "\"\"",
                                                   "\"%\"",
                                                   "\"F64\"",
                                                   "\"BOOL\"",
                                                   "\"nan\""};
  static const std::regex kToken(R"("[^"]*"|[-.e0-9]+|true|false|null)");
  static std::map<std::string, std::vector<std::pair<size_t, size_t>>> tokens_of;
  auto& tokens = tokens_of[text];
  if (tokens.empty()) {
    for (std::sregex_iterator match(text.begin(), text.end(), kToken), end; match != end; ++match) {
      tokens.emplace_back(match->position(), match->length());
    }
  }
  const auto [start, length] = tokens[random() % tokens.size()];
  const auto [other_start, other_length] = tokens[random() % tokens.size()];
  switch (random() % 8) {
    case 0:
      return text.erase(random() % text.size(), 1 + random() % 40);
    case 1:
    case 2:
      return text.replace(start, length, text.substr(other_start, other_length));
    default:
      return text.replace(start, length, kOddValues[random() % kOddValues.size()]);
  }
}

TEST_F(StoreRefusal, FuzzWithChecksumsRepaired) {
  namespace format = detail::checkpoint;
  const format::Manifest original = format::read_manifest(checkpoint);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int loads = 0, refusals = 0;
  size_t before = job.fingerprint();
  for (int round = 0; round < 900; ++round) {
    format::Manifest manifest = original;
    auto& [name, digest] = *std::next(manifest.files.begin(), round % 2);
    std::string file = files[name];
    uint64_t length = 0;
    std::memcpy(&length, file.data(), 8);
    if (round % 3 == 0) {
      const std::string header = mutated_json(file.substr(8, length), random);
      file.replace(8, length, header);
      length = header.size();
      std::memcpy(file.data(), &length, 8);
      digest.bytes = file.size();
      digest.header_checksum = checksum_of(file.substr(0, 8 + length));
    } else if (round % 3 == 1) {
      write_file(checkpoint / name, file);
      const auto places = format::read_safetensors_header(checkpoint / name, digest);
      const auto& [tensor, place] =
          *std::next(places.begin(), static_cast<int>(random() % places.size()));
      file[place.offset + random() % std::min<uint64_t>(place.bytes, 24)] =
          static_cast<char>(random());
      digest.tensor_checksums[tensor] = checksum_of(file.substr(place.offset, place.bytes));
    }
    const std::string text = round % 3 == 2 ? resealed(mutated_json(files[kManifest], random))
                                            : format::manifest_text(manifest);
    write_file(checkpoint / name, file);
    write_file(checkpoint / kManifest, text);

    const std::string refusal = refusal_of([&] { job.load(folder); });
    if (refusal == "(not refused)") {
      ++loads;
      job = small_job(2);
      before = job.fingerprint();
    } else {
      ++refusals;
      ASSERT_EQ(job.fingerprint(), before) << round << ": " << refusal;
      ASSERT_THAT(refusal, testing::Not(testing::ContainsRegex("alloc"))) << round;
    }
    write_file(checkpoint / name, files[name]);
  }
  EXPECT_GT(loads, 100);
  EXPECT_GT(refusals, 300);
}

}  // namespace
}  // namespace mezzo::test::store
