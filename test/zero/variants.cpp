#include "variants.h"

#include <algorithm>

namespace mezzo::test::zero {

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words without(Words all, const Words& some) {
  for (const std::string& word : some) {
    all.erase(std::remove(all.begin(), all.end(), word), all.end());
  }
  return all;
}

Words variants(const Words& precisions, const Words& layouts, const Words& callers) {
  Words names{"cpu", "cuda"};
  for (const Words& endings : {precisions, layouts, callers}) {
    Words longer;
    for (const std::string& name : names) {
      for (const std::string& ending : endings) longer.push_back((name + "_").append(ending));
    }
    names = longer;
  }
  return names;
}

std::string zero_key(const std::string& words) {
  const auto has = [&](const char* word) { return words.find(word) != std::string::npos; };
  std::string keys = R"("stage": )" + words.substr(words.find("stage") + 5, 1);
  const auto add = [&](const std::string& key, int value) {
    keys += ", \"" + key + "\": " + std::to_string(value);
  };
  if (has("offload")) keys += R"(, "offload_optimizer": {"device": "cpu"})";
  if (has("stage3_offload")) keys += R"(, "offload_param": {"device": "cpu"})";
  if (has("buckets") || has("layerwise")) {
    add("reduce_bucket_size", has("buckets") ? 16 : 70000);
    add("allgather_bucket_size", has("buckets") ? 16 : 70000);
  }
  if (has("stage3") && !has("defaults")) {
    add("stage3_param_persistence_threshold", has("reuse") ? 10 : 0);
    add("stage3_max_reuse_distance", has("reuse") ? 100 : 0);
    add("stage3_prefetch_bucket_size", has("prefetch") ? 60 : 0);
  }
  return R"("zero_optimization": {)" + keys + "}";
}

Words quick_variants(const Words& callers) {
  return variants({"fp32"}, kStages, {callers.front()}) +
         variants({"fp16"}, {"stage1", "stage2_offload"}, {callers.back()}) +
         variants({"bf16"}, {"stage3_prefetch"}, {callers.back()});
}

Words all_variants(const Words& callers) {
  const Words tuned{"stage2_buckets", "stage3_prefetch", "stage3_defaults"};
  return variants({"fp32", "fp16"}, kStages + kOffloads + tuned, callers);
}

}  // namespace mezzo::test::zero
