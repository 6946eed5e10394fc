// Fine-tunes SmolLM2-135M-Instruct with LoRA, merges the adapters into its weights, and exports those.
// docs/fine-tuning.md has the commands. Only the loading and the export call mezzo.
// Usage: lora FOLDER EPOCHS, where prepare.py has made FOLDER.
#include <mezzo/mezzo.h>
#include <torch/torch.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "llama.h"

constexpr int64_t kPadding = 2, kIgnored = -100;

// Each line of the file has the length of a prompt, and then the tokens of that prompt and its answer.
struct Conversations : torch::data::Dataset<Conversations> {
  std::vector<torch::data::Example<>> examples;
  int64_t longest = 0;

  explicit Conversations(const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::istringstream numbers(line);
      int64_t prompt = 0;
      numbers >> prompt;
      const auto tokens = torch::tensor(std::vector<int64_t>(std::istream_iterator<int64_t>(numbers), {}));
      TORCH_CHECK(prompt > 0 && prompt < tokens.size(0), path, " has a line with no prompt or no answer");
      auto targets = tokens.slice(0, 1).clone();
      targets.slice(0, 0, prompt - 1).fill_(kIgnored);
      examples.emplace_back(tokens.slice(0, 0, -1), targets);
      longest = std::max(longest, targets.size(0));
    }
    TORCH_CHECK(!examples.empty(), path, " is missing or empty: run prepare.py");
  }

  torch::data::Example<> get(size_t index) override {
    const auto& [tokens, targets] = examples[index];
    const int64_t missing = longest - tokens.size(0);
    return {torch::constant_pad_nd(tokens, {0, missing}, kPadding),
            torch::constant_pad_nd(targets, {0, missing}, kIgnored)};
  }

  std::optional<size_t> size() const override { return examples.size(); }
};

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s FOLDER EPOCHS\n", argv[0]);
    return 2;
  }
  const std::string folder = argv[1];
  const Conversations conversations(folder + "/tokens.txt");

  torch::manual_seed(0);
  const torch::Device device = torch::cuda::is_available() ? torch::kCUDA : torch::kCPU;
  smollm::Llama llama;
  // The file has every weight but the adapters'.
  for (const auto& name : mezzo::load_safetensors(llama, folder + "/base.safetensors", {/*strict=*/false}).missing) {
    TORCH_CHECK(name.find(".lora.") != std::string::npos, "the base model has no ", name);
  }
  llama->to(device);

  std::vector<torch::Tensor> adapters;
  for (const auto& each : llama->named_parameters()) {
    each.value().set_requires_grad(each.key().find(".lora.") != std::string::npos);
    if (each.value().requires_grad()) adapters.push_back(each.value());
  }
  torch::optim::AdamW optimizer(adapters, 2e-3);
  auto loader = torch::data::make_data_loader(Conversations(conversations).map(torch::data::transforms::Stack<>()), 2);

  for (int epoch = 1, epochs = std::stoi(argv[2]); epoch <= epochs; ++epoch) {
    for (const auto& batch : *loader) {
      optimizer.zero_grad();
      const auto logits = llama->forward(batch.data.to(device));
      const auto loss = torch::cross_entropy_loss(logits.flatten(0, 1), batch.target.to(device).flatten());
      loss.backward();
      torch::nn::utils::clip_grad_norm_(adapters, 1.0);
      optimizer.step();
      std::printf("epoch %d loss %.4f\n", epoch, loss.item<double>());
    }
  }

  // For compare.py: the logits that follow the first conversation's tokens, before the merge.
  const torch::NoGradGuard no_grad;
  const auto logits = llama->forward(conversations.examples[0].data.unsqueeze(0).to(device)).cpu().contiguous();
  std::ofstream(folder + "/logits.bin", std::ios::binary)
      .write(reinterpret_cast<const char*>(logits.data_ptr<float>()), logits.numel() * int64_t{sizeof(float)});

  for (const auto& module : llama->modules()) {
    if (auto* layer = module->as<smollm::LoraLinear>()) layer->merge();
  }
  mezzo::export_weights(llama, folder + "/model.safetensors");
}
