// Between a backward pass and a step, a program sees and changes the full true gradient.
#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

Tensor gradients_of(const Net& model) {
  std::vector<Tensor> rows;
  for (const Tensor& parameter : model->parameters()) {
    EXPECT_EQ(parameter.grad().sizes(), parameter.sizes());
    rows.push_back(parameter.grad().flatten());
  }
  return torch::cat(rows);
}

class Gradients : public OnRanks {
 protected:
  void backward_on_both(int number) {
    on_both([&](Job& each) { each.backward(each.loss(number)); });
  }
  void step_both() {
    on_both([](Job& each) { each.step_and_clear(); });
  }
  testing::AssertionResult are_whole() {
    return near(gradients_of(job->model), gradients_of(reference->model), limit());
  }
};

TEST_P(Gradients, AreWholeOnAllRanksOrOnOneAlone) {
  start();
  backward_on_both(0);
  EXPECT_TRUE(are_whole());
  EXPECT_TRUE(same_on_all_ranks(gradients_of(job->model)));
  step_both();
  backward_on_both(1);
  if (is_last_rank()) EXPECT_TRUE(are_whole());
  step_both();
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, AreWholeInTheMiddleOfAnAccumulation) {
  accumulation_steps = 2;
  start();
  backward_on_both(0);
  // Only an engine divides the loss.
  EXPECT_TRUE(near(gradients_of(job->model), gradients_of(reference->model) * (job->engine ? 1 : 2),
                   limit()));
  step_both();
  train_both(1, 4);
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, OneThatIsKeptPastItsStepKeepsItsValues) {
  start();
  backward_on_both(0);
  const Tensor kept = job->model->input->weight.grad();
  const Tensor expected = reference->model->input->weight.grad();
  step_both();
  train_both(1, 2);
  EXPECT_TRUE(near(kept, expected, limit()));
  barrier();
}

TEST_P(Gradients, MayBeEditedReplacedAndDropped) {
  start();
  for (int number = 0; number < 2; ++number) {
    backward_on_both(number);
    on_both([](Job& each) {
      mezzo::gradient(each.model->input->weight).mul_(-2);
      mezzo::gradient(each.model->offsets)[1].fill_(0.5);
      mutable_gradient(each.model->branch->weight) =
          3 * mezzo::gradient(each.model->branch->weight).t();
      mutable_gradient(each.model->output->bias) = Tensor();
    });
    step_both();
  }
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, SeveralBackwardCallsAddUp) {
  start();
  for (int number = 0; number < 4; number += 2) {
    on_both([&](Job& each) {
      const Tensor loss = each.loss(number);
      each.backward(0.5 * loss, /*retain_graph=*/true);
      each.backward(0.25 * loss);
      each.backward(each.loss(number + 1));
    });
    if (number == 0) EXPECT_TRUE(are_whole());
    step_both();
  }
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, ClipsReturnTheGlobalNormOfAnyType) {
  start();
  int number = 0;
  for (const double type : {1.0, 2.0, 3.0, std::numeric_limits<double>::infinity()}) {
    SCOPED_TRACE(type);
    backward_on_both(number++);
    const double expected = reference->clip(0.25, type);
    EXPECT_GT(expected, 0.25);
    EXPECT_NEAR(job->clip(0.25, type), expected, limit() * expected);
    EXPECT_TRUE(are_whole());
    step_both();
  }
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, AClipOfSomeParametersLeavesTheOthers) {
  start();
  backward_on_both(0);
  const double expected = nn::utils::clip_grad_norm_(reference->model->output->parameters(), 0.1);
  EXPECT_NEAR(mezzo::clip_grad_norm_(job->model->output->parameters(), 0.1), expected,
              limit() * expected);
  step_both();
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, AClipByValueActsOnTheMeanOverRanks) {
  start();
  backward_on_both(0);
  nn::utils::clip_grad_value_(reference->model->parameters(), 0.1);
  mezzo::clip_grad_value_(job->model->parameters(), 0.1);
  step_both();
  EXPECT_TRUE(followed());
}

TEST_P(Gradients, NoRawPointerLeadsToAShard) {
  if (!is_sharded()) GTEST_SKIP() << "nothing is sharded";
  start();
  train_both(0, 1);
  backward_on_both(1);
  const Tensor& parameter = job->model->input->weight;
  for (const Tensor& tensor : {parameter.grad(), first_moment(*job->optimizer, parameter)}) {
    EXPECT_THAT(thrown_by([&] { tensor.data_ptr(); }), HasSubstr("sharded"));
  }
  const Tensor copy = parameter.grad().clone().cpu();
  EXPECT_TRUE(near(torch::from_blob(copy.data_ptr<float>(), copy.sizes()),
                   reference->model->input->weight.grad().cpu(), limit()));
}

TEST_P(Gradients, LibTorchsOwnBackwardIsRefused) {
  if (!is_sharded()) GTEST_SKIP() << "nothing is sharded";
  start();
  const auto program = [&] {
    job->loss(0).backward();
    job->step();
  };
  EXPECT_THAT(thrown_by(program), testing::AllOf(HasSubstr("mezzo: "), HasSubstr("backward")));
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
}

MEZZO_TEST_EACH_LAYOUT(Gradients, "converted", "engine");

/// A converted program clears its gradients itself, and may apply them itself.
class OwnGradients : public Gradients {
 protected:
  /// Zeros, unlike no gradient, let momentum move the branch once it is unused.
  void expect_to_follow(const std::function<void(Job&)>& clear) {
    start();
    on_both([&](Job& each) {
      for (int number = 0; number < 3; ++number) {
        each.backward(each.loss(10 + number));
        clear(each);
        each.model->takes_branch = number == 0;
        each.backward(each.loss(number));
        each.step();
        clear(each);
      }
    });
    EXPECT_TRUE(followed());
    const Tensor& left = job->model->input->weight.grad();
    EXPECT_EQ(left.defined(), reference->model->input->weight.grad().defined());
    if (left.defined()) EXPECT_EQ(left.count_nonzero().item<int64_t>(), 0);
  }
};

TEST_P(OwnGradients, TheOptimizerDropsThem) {
  expect_to_follow([](Job& each) { each.optimizer->zero_grad(/*set_to_none=*/true); });
}

TEST_P(OwnGradients, TheOptimizerZeroesThem) {
  expect_to_follow([](Job& each) { each.optimizer->zero_grad(/*set_to_none=*/false); });
}

TEST_P(OwnGradients, TheModelDropsThem) {
  expect_to_follow([](Job& each) { each.model->zero_grad(/*set_to_none=*/true); });
}

TEST_P(OwnGradients, TheModelZeroesThem) {
  expect_to_follow([](Job& each) { each.model->zero_grad(/*set_to_none=*/false); });
}

TEST_P(OwnGradients, TheyOutliveAStepUntilTheyAreCleared) {
  start();
  for (int number = 0; number < 3; ++number) {
    backward_on_both(number);
    on_both([](Job& each) { each.step(); });
  }
  EXPECT_TRUE(are_whole());
  EXPECT_TRUE(followed());
}

TEST_P(OwnGradients, AnUpdateMayBeWrittenByHand) {
  start();
  on_both([](Job& each) {
    for (int number = 0; number < 3; ++number) {
      each.is_plain() ? each.backward(each.loss(number)) : checked_backward(each.loss(number));
      const torch::NoGradGuard no_grad;
      for (const Tensor& parameter : each.model->parameters()) {
        weight(parameter) -= 0.05 * mezzo::gradient(parameter);
      }
      each.model->zero_grad();
    }
  });
  EXPECT_TRUE(followed());
}

MEZZO_TEST_EACH_LAYOUT(OwnGradients, "converted");

}  // namespace
}  // namespace mezzo::test::zero
