// The keys that mezzo borrows must mean nothing to LibTorch, and leave their owners working.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>

#include "fixture.h"

namespace mezzo::test {
namespace {

class BorrowedKeys : public OnDevice {};
MEZZO_TEST_EVERYWHERE(BorrowedKeys);

TEST_P(BorrowedKeys, LeaveTensorsOrdinary) {
  const Tensor x = full({2, 2}, 0.5).requires_grad_();
  std::vector<bool> answers;
  const Tensor y = autocast([&] {
    answers.push_back(at::isTensorSubclassLike(x));
    return x.mm(x);
  });
  y.register_hook([&](const Tensor&) { answers.push_back(at::isTensorSubclassLike(x)); });
  backward(y.sum());
  EXPECT_THAT(answers, testing::ElementsAre(false, false));
}

TEST_P(BorrowedKeys, LeaveFunctorchWorking) {
  namespace functorch = at::functorch;
  const Tensor x = full({3, 4}, 0.5);
  autocast([&] { return x.mm(x.t()); });
  const int64_t level = functorch::initAndPushDynamicLayer(
      functorch::TransformType::Vmap, c10::SymInt(3), functorch::RandomnessType::Error);
  const Tensor sums = functorch::makeBatched(x, 0, level).alias().sum();
  functorch::popDynamicLayerAndDeleteMetadata();
  EXPECT_TRUE(near(functorch::maybeGetBatchedImpl(sums)->value(), full({3}, 2), 0));
}

}  // namespace
}  // namespace mezzo::test
