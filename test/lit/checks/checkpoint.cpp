// RUN: %fixes
#include "net.h"

void train(Net net, optim::Adam& optimizer, Tensor x, std::stringstream& stream) {
  net(x).sum().backward(), optimizer.step();
  torch::save(net, "net.pt");
  // WARN: :[[@LINE-1]]:3: warning: a checkpoint must hold fp32 weights, however they are stored; call 'mezzo::save' [mezzo-checkpoint]
  // FIX: {{^}}  mezzo::save(net, "net.pt");
  torch::load(net, stream, torch::kCPU);
  // FIX-NEXT: {{^}}  mezzo::load(net, stream, torch::kCPU);
  torch::save(optimizer, stream);
  // FIX-NEXT: {{^}}  mezzo::save(optimizer, stream);
  torch::save(net->parameters(), "weights.pt");
  // FIX-NEXT: {{^}}  mezzo::save(net->parameters(), "weights.pt");
  torch::load(net->fc->weight, "weight.pt");
  // FIX-NEXT: {{^}}  mezzo::load(net->fc->weight, "weight.pt");
  torch::serialize::OutputArchive archive;
  net->save(archive);
  // FIX: {{^}}  mezzo::save(*net, archive);
  torch::save(x, "sample.pt");
  // FIX-NEXT: {{^}}  torch::save(x, "sample.pt");
  archive.save_to("net.pt");
  // WARN: :[[@LINE-1]]:3: warning: every rank would write this checkpoint; call 'mezzo::save' [mezzo-checkpoint]
  // FIX-NEXT: {{^}}  mezzo::save(archive, "net.pt");

  torch::serialize::OutputArchive outer, byHand, samples;
  outer.write("net", archive);
  outer.save_to("nested.pt");
  // FIX: {{^}}  mezzo::save(outer, "nested.pt");
  byHand.write("bias", net->fc->bias);
  byHand.save_to("bias.pt");
  // FIX: {{^}}  mezzo::save(byHand, "bias.pt");
  samples.write("x", x);
  samples.save_to("samples.pt");
  // FIX: {{^}}  samples.save_to("samples.pt");
}

void resume(Net net, optim::Adam& optimizer, torch::serialize::InputArchive& archive) {
  archive >> net;
  // FIX: {{^}}  mezzo::load(net, archive);
  archive >> optimizer;
  // FIX-NEXT: {{^}}  mezzo::load(optimizer, archive);
}

void finish(torch::serialize::OutputArchive* filled, const std::string& path) {
  filled->save_to(path);
  // FIX: {{^}}  mezzo::save(*filled, path);
}
