#include "fixture.h"

namespace mezzo::test {
namespace {

class ExplicitCasts : public OnDevice {};
MEZZO_TEST_EVERYWHERE(ExplicitCasts);

TEST_P(ExplicitCasts, LowerCastsFloatsInsideACopy) {
  const Tensor wide = parameter({2}), labels = torch::arange(2), exact = wide.to(torch::kDouble);
  const Tensor other = wide.to(is_fp16() ? torch::kBFloat16 : torch::kHalf);
  const std::map<int, std::vector<Tensor>> batch{{0, {wide, other, labels, exact, wide > 0, {}}}};
  const c10::IValue boxed(std::vector<Tensor>{wide});
  const auto [lowered, lowered_box] = lower(std::make_pair(batch, boxed));
  for (const int i : {0, 1}) EXPECT_EQ(lowered.at(0)[i].scalar_type(), low());
  for (const int i : {2, 3, 4, 5}) EXPECT_TRUE(lowered.at(0)[i].is_same(batch.at(0)[i]));
  EXPECT_EQ(lowered_box.toTensorVector()[0].scalar_type(), low());
  EXPECT_TRUE(batch.at(0)[0].is_same(wide));
  EXPECT_TRUE(boxed.toTensorVector()[0].is_same(wide));
  backward(upcast(lowered.at(0)[0]).sum());
  EXPECT_TRUE(near(wide.grad(), full({2}, 1), 0));
}

TEST_P(ExplicitCasts, FollowTheRegionAndTheDevice) {
  const Tensor wide = randn({2}), narrow = lower(wide);
  autocast([&] {
    EXPECT_EQ(lower(wide).scalar_type(), low());
    EXPECT_EQ(upcast(narrow).scalar_type(), torch::kFloat);
    EXPECT_EQ(mezzo::dtype(torch::kHalf), low());
    fp32([&] {
      EXPECT_TRUE(lower(wide).is_same(wide));
      EXPECT_EQ(upcast(narrow).scalar_type(), torch::kFloat);
      EXPECT_EQ(mezzo::dtype(torch::kHalf), torch::kFloat);
      EXPECT_EQ(mezzo::cast(wide, narrow.dtype()).scalar_type(), low());
    });
  });
  EXPECT_EQ(narrow.scalar_type(), low());
  EXPECT_EQ(mezzo::dtype(torch::kDouble), torch::kDouble);
  test_context().settings().lowers_on_cpu = false;
  EXPECT_EQ(lower(wide.cpu()).scalar_type(), torch::kFloat);
}

TEST_P(ExplicitCasts, SaturateLeavesRoomForScoresAndASecondMask) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  const Tensor mask = torch::tensor({-1e9F, kLowest, -INFINITY, -1e4F, 0.F}).to(device());
  const Tensor saturated = saturate(mask), narrow = lower(saturated);
  EXPECT_TRUE(saturated.slice(0, 2).equal(mask.slice(0, 2)));
  const Tensor sum = (narrow + narrow - 1000).slice(0, 0, 2);
  EXPECT_TRUE((sum.isfinite() & (sum < -2e4)).all().item<bool>());
  for (const Tensor& other : {mask < 0, Tensor()}) EXPECT_TRUE(saturate(other).is_same(other));
  EXPECT_FALSE(saturate(std::optional<Tensor>()));
}

}  // namespace
}  // namespace mezzo::test
