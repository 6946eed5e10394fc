#include <sstream>

#include "scratch_folder.h"
#include "twins.h"

namespace mezzo::test {
namespace {

using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;

/// Saves a member under a name of its own.
struct Renaming : nn::Module {
  void save(OutputArchive& archive) const override { archive.write("renamed", gain); }
  void load(InputArchive& archive) override { archive.read("renamed", gain); }

  Tensor gain = register_parameter("gain", torch::rand({3}));
};

struct Bundle {
  nn::Sequential model;

  friend OutputArchive& operator<<(OutputArchive& archive, const Bundle& bundle) {
    return archive << bundle.model;
  }
  friend InputArchive& operator>>(InputArchive& archive, Bundle& bundle) {
    return archive >> bundle.model;
  }
};

class Checkpoint : public Twins {
 protected:
  void SetUp() override {
    Twins::SetUp();
    if (IsSkipped()) return;
    lower_weights(model);
    for (const Tensor& p : original->parameters()) p.data().normal_();
  }

  void expect_the_originals_weights() {
    EXPECT_TRUE(flat(model->parameters()).equal(masters_of(*original).to(low())));
    EXPECT_TRUE(masters_of(*model).equal(masters_of(*original)));
  }

  std::stringstream file;
};
MEZZO_TEST_EVERYWHERE(Checkpoint);

TEST_P(Checkpoint, APlainProgramLoadsTheMastersFromEveryDestination) {
  const ScratchFolder scratch;
  const std::string path = scratch.path / "model.pt";
  std::string bytes;
  mezzo::save(model, path);
  mezzo::save(model.ptr(), file);
  mezzo::save(model, [&](const void* data, size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  const auto expect_masters = [&](auto&&... source) {
    for (const Tensor& p : original->parameters()) p.data().zero_();
    torch::load(original, source...);
    EXPECT_TRUE(masters_of(*original).equal(start));
  };
  expect_masters(path);
  expect_masters(file);
  expect_masters(bytes.c_str(), bytes.size());
  EXPECT_EQ(model->parameters()[0].scalar_type(), low());
}

TEST_P(Checkpoint, APlainProgramsFileSetsTheMastersExactly) {
  optim::SGD optimizer(model->parameters(), 0.1), reference(original->parameters(), 0.1);
  torch::save(original, file);
  mezzo::load(model, file, device());
  expect_the_originals_weights();
  start = masters_of(*original);
  backward(loss_with_casts());
  step(optimizer);
  original_loss().backward();
  reference.step();
  EXPECT_TRUE(moved_alike(tolerance()));
}

TEST_P(Checkpoint, AnArchiveCallsTheSubclassAndMayBeWrittenLater) {
  Renaming saved, loaded;
  const Tensor exact = saved.gain.detach().clone();
  lower_weights(saved);
  lower_weights(loaded);
  OutputArchive output;
  mezzo::save(static_cast<const nn::Module&>(saved), output);
  output.save_to(file);
  InputArchive input;
  input.load_from(file);
  Tensor in_file;
  input.read("renamed", in_file);
  EXPECT_TRUE(near(in_file, exact, 0));
  mezzo::load(static_cast<nn::Module&>(loaded), input);
  EXPECT_TRUE(near(weight(loaded.gain), exact, 0));
}

TEST_P(Checkpoint, ListsSingleParametersAndOwnTypesHoldMastersToo) {
  mezzo::save(model->parameters(), file);
  std::vector<Tensor> list;
  mezzo::load(list, file);
  EXPECT_TRUE(near(flat(list), start, 0));
  EXPECT_TRUE(list[0].requires_grad());

  std::stringstream of_one, of_bundle;
  mezzo::save(original->parameters()[1], of_one);
  mezzo::load(model->parameters()[1], of_one);
  EXPECT_TRUE(near(weight(model->parameters()[1]), original->parameters()[1], 0));

  mezzo::save(Bundle{original}, of_bundle);
  Bundle bundle{model};
  mezzo::load(bundle, of_bundle);
  expect_the_originals_weights();
}

TEST_P(Checkpoint, AResumedRunIsIdentical) {
  const auto train = [&](optim::Optimizer& optimizer) {
    for (int i = 0; i < 3; ++i) {
      optimizer.zero_grad();
      backward(loss_with_casts());
      step(optimizer);
    }
    return masters_of(*model);
  };
  optim::Adam optimizer(model->parameters(), 0.01);
  train(optimizer);
  std::stringstream state;
  mezzo::save(model, file);
  mezzo::save(optimizer, state);
  const Tensor uninterrupted = train(optimizer);

  model = make();
  lower_weights(model);
  optim::Adam resumed(model->parameters(), 0.01);
  mezzo::load(model, file);
  mezzo::load(resumed, state);
  EXPECT_TRUE(train(resumed).equal(uninterrupted));
}

TEST_P(Checkpoint, AFailedLoadLeavesTheModelAsItWas) {
  std::stringstream of_part, in_16_bits, garbage("no archive");
  torch::save(nn::Sequential(nn::Linear(4, 6)), of_part);
  original->to(low());
  torch::save(original, in_16_bits);
  for (std::stringstream* source : {&of_part, &in_16_bits, &garbage}) {
    EXPECT_ANY_THROW(mezzo::load(model, *source));
    EXPECT_TRUE(flat(model->parameters()).equal(start.to(low())));
    EXPECT_TRUE(masters_of(*model).equal(start));
  }
}

TEST_P(Checkpoint, ClonesAnd16BitBuffersGoThroughFp32) {
  model = std::dynamic_pointer_cast<nn::SequentialImpl>(model->clone());
  const Tensor buffer = model->register_buffer("buffer", lower(full({4}, 0)));
  const Tensor wide_buffer = original->register_buffer("buffer", full({4}, 0.5));
  torch::save(original, file);
  mezzo::load(model, file);
  expect_the_originals_weights();
  EXPECT_TRUE(near(buffer, wide_buffer.to(low()), 0));

  buffer.fill_(2);
  std::stringstream back;
  mezzo::save(model, back);
  torch::load(original, back);
  EXPECT_TRUE(near(wide_buffer, full({4}, 2), 0));
}

}  // namespace
}  // namespace mezzo::test
