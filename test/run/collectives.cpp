// One rank of a test job: `collectives [--gpu | --plugin FILE] COMMAND`. Beside those in
// scenario.h, COMMAND may be
//
//   place     print the launcher, rank, world size and local rank
//   gpu       print which of four GPUs it takes
//   address   print where GPU ranks would meet
//   host-id   connect, and print NCCL_HOSTID
//   values    check the result of every collective
//   huge      gather and broadcast rows over 2 GiB, on the CPU
//   own-mpi   start MPI first, from the library that the next word names

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "buffer.h"
#include "mezzo/error.h"
#include "scenario.h"
#include "transport/common/meeting_point.h"
#include "transport/plugin.h"

namespace mezzo::test {
namespace {

using kernels::Dtype;

struct Job {
  transport::Place place;
  bool on_gpu = false;
  void* plugin = nullptr;
  std::unique_ptr<transport::Transport> link;

  void connect() {
    if (plugin != nullptr) {
      const auto join = reinterpret_cast<decltype(&mezzo_join)>(dlsym(plugin, "mezzo_join"));
      return link.reset(join({place, transport::timeout_variable()}));
    }
    std::optional<int> gpu;
    if (on_gpu) gpu = select_gpu(place);
    link = transport::connect(place, gpu);
  }

  void agree() const {
    std::vector<int> all(place.world_size);
    link->exchange(&place.rank, all.data(), sizeof place.rank);
  }
};

// The period is prime, so that a piece in the wrong place shows.
std::vector<uint8_t> byte_rows(int ranks, size_t row_bytes) {
  std::vector<uint8_t> rows(ranks * row_bytes);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<uint8_t>(1 + i % 251);
  return rows;
}

void check_exchange(const Job& job, size_t bytes) {
  const std::vector<uint8_t> expected = byte_rows(job.place.world_size, bytes);
  std::vector<uint8_t> all(expected.size());
  job.link->exchange(expected.data() + job.place.rank * bytes, all.data(), bytes);
  expect(all == expected, "exchange of " + std::to_string(bytes));
}

void check_all_gather(const Job& job, size_t bytes) {
  const std::vector<uint8_t> expected = byte_rows(job.place.world_size, bytes);
  std::vector<uint8_t> own(expected.size());
  std::copy_n(expected.data() + job.place.rank * bytes, bytes, own.data() + job.place.rank * bytes);
  Buffer rows(std::move(own), job.on_gpu);
  job.link->all_gather(rows.data(), bytes);
  expect(rows.finish() == expected, "all_gather of " + std::to_string(bytes));
}

void check_broadcast(const Job& job, size_t bytes) {
  const std::vector<uint8_t> expected = byte_rows(1, bytes);
  Buffer buffer(job.place.rank == 0 ? expected : std::vector<uint8_t>(bytes), job.on_gpu);
  job.link->broadcast(buffer.data(), bytes);
  expect(buffer.finish() == expected, "broadcast of " + std::to_string(bytes));
}

// These convert whole numbers from 1 to 255, which every type holds exactly.
template <class Bits>
Bits encode(int number, Dtype type) {
  const auto value = static_cast<float>(number);
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  if (type == Dtype::fp16) return static_cast<Bits>((bits >> 13) - (112U << 10));
  return static_cast<Bits>(type == Dtype::bf16 ? bits >> 16 : bits);
}

float decode(uint32_t bits, Dtype type) {
  if (type == Dtype::fp16) bits = (bits + (112U << 10)) << 13;
  if (type == Dtype::bf16) bits <<= 16;
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class Bits>
void check_reduce_scatter(const Job& job, size_t count, Dtype type) {
  const int ranks = job.place.world_size;
  const auto term = [](size_t from, size_t to, size_t i) {
    return static_cast<int>(1 + (3 * from + 5 * to + i) % 23);
  };
  std::vector<Bits> own(ranks * count);
  for (int to = 0; to < ranks; ++to) {
    for (size_t i = 0; i < count; ++i) {
      own[to * count + i] = encode<Bits>(term(job.place.rank, to, i), type);
    }
  }
  Buffer rows(own, job.on_gpu);
  Buffer terms(std::vector<Bits>(job.link->terms() * count), job.on_gpu);
  job.link->reduce_scatter(rows.data(), terms.data(), count, type);
  const std::vector<Bits>& received = terms.finish();
  bool right = rows.finish() == own;
  for (size_t i = 0; i < count; ++i) {
    float sum = 0;
    for (size_t at = i; at < received.size(); at += count) sum += decode(received[at], type);
    int expected = 0;
    for (int from = 0; from < ranks; ++from) expected += term(from, job.place.rank, i);
    right = right && sum == static_cast<float>(expected);
  }
  expect(right, "reduce_scatter of " + std::to_string(count));
}

void check_values(const Job& job) {
  for (const size_t size : {0, 1, 64, 4099, (1 << 20) + 3}) {
    check_exchange(job, size);
    check_all_gather(job, size);
    check_broadcast(job, size);
    check_reduce_scatter<uint32_t>(job, (size + 3) / 4, Dtype::fp32);
    check_reduce_scatter<uint16_t>(job, (size + 1) / 2, Dtype::fp16);
    check_reduce_scatter<uint16_t>(job, (size + 1) / 2, Dtype::bf16);
  }
  expect(!transport::program_started_mpi(), "mezzo's MPI was taken for the program's");
}

// One buffer for each rank is all the memory that it takes.
void check_huge(const Job& job) {
  constexpr size_t kRowBytes = (size_t{2} << 30) + 5;
  std::vector<uint8_t> rows(job.place.world_size * kRowBytes, 1 + job.place.rank);
  const auto holds = [&](int row, int value) {
    const uint8_t* start = rows.data() + row * kRowBytes;
    return std::all_of(start, start + kRowBytes, [&](uint8_t byte) { return byte == value; });
  };
  job.link->all_gather(rows.data(), kRowBytes);
  for (int row = 0; row < job.place.world_size; ++row) expect(holds(row, 1 + row), "all_gather");
  if (job.place.rank == 0) std::fill(rows.begin(), rows.end(), 99);
  job.link->broadcast(rows.data(), rows.size());
  expect(holds(job.place.world_size - 1, 99), "broadcast");
}

void start_own_mpi(const std::string& library) {
  void* mpi = dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
  expect(mpi != nullptr && !transport::program_started_mpi(), "MPI before it is started");
  reinterpret_cast<int (*)(int*, char***)>(dlsym(mpi, "MPI_Init"))(nullptr, nullptr);
  expect(transport::program_started_mpi(), "MPI after it is started");
  std::atexit([] { reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPI_Finalize"))(); });
}

void take_part(Job& job, const Scenario& scenario) {
  if (scenario.command() == "own-mpi") start_own_mpi(scenario.word(1));
  scenario.before_connecting();
  job.connect();
  job.agree();
  scenario.after_connecting();
  if (scenario.command() == "values") check_values(job);
  if (scenario.command() == "huge") check_huge(job);
  if (scenario.command() == "host-id") {
    std::cerr << "host id '" + transport::text_variable("NCCL_HOSTID") + "'\n";
  }
  if (scenario.does("differ") || scenario.command() == "within") check_all_gather(job, sizeof(int));
  if (!scenario.does("close")) job.agree();
  job.link->close();
  scenario.report_success();
}

void print_place(const transport::Place& place) {
  constexpr std::array kLaunchers{"none", "mezzo-run", "mpirun", "slurm", "torchrun"};
  std::string line = kLaunchers.at(static_cast<size_t>(place.launcher));
  for (const int number : {place.rank, place.world_size, place.local_rank.value_or(-1)}) {
    line += " " + std::to_string(number);
  }
  std::cout << line + "\n";
}

int run_or_explain(std::vector<std::string> words) try {
  Job job;
  job.place = transport::find_place();
  job.on_gpu = words.at(0) == "--gpu";
  if (job.on_gpu) words.erase(words.begin());
  if (words.at(0) == "--plugin") {
    job.plugin = dlopen(words.at(1).c_str(), RTLD_NOW);
    if (job.plugin == nullptr) throw Error(dlerror());
    words.erase(words.begin(), words.begin() + 2);
  }
  if (words.at(0) == "place") {
    print_place(job.place);
  } else if (words.at(0) == "gpu") {
    std::cout << job.place.gpu_among(4) << '\n';
  } else if (words.at(0) == "address") {
    const auto point = transport::find_meeting_point(job.place, /*has_launcher_link=*/false);
    std::cout << point.host << ' ' << point.port << '\n';
  } else {
    take_part(job, Scenario(words, job.place));
  }
  return 0;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace
}  // namespace mezzo::test

int main(int count, char** words) {
  int code = 0;
  // As in the runtime, the transport has a thread of its own.
  std::thread([&] { code = mezzo::test::run_or_explain({words + 1, words + count}); }).join();
  return code;
}
