// One rank of a test job: `collectives [--gpu] COMMAND`, where COMMAND is one of
//
//   place                    print the launcher, rank, world size and local rank
//   values                   check the result of every collective
//   huge                     the same with rows over 2 GiB
//   hold                     connect, print "ready", and go on until rank 0's stdin ends
//   before ACTION RANK...    these ranks misbehave before they connect
//   after ACTION RANK...     or after. ACTION may also be `close` or `differ`.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "buffer.h"
#include "mezzo/error.h"
#include "scenario.h"
#include "transport/transport.h"

namespace mezzo::test {
namespace {

using kernels::Dtype;

struct Job {
  transport::Place place;
  bool on_gpu = false;
  std::unique_ptr<transport::Transport> link;

  void connect() {
    std::optional<int> gpu;
    if (on_gpu) gpu = select_gpu(place.local_rank);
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
  job.link->all_gather(rows.data(), bytes, nullptr);
  expect(rows.finish() == expected, "all_gather of " + std::to_string(bytes));
}

void check_broadcast(const Job& job, size_t bytes) {
  const std::vector<uint8_t> expected = byte_rows(1, bytes);
  Buffer buffer(job.place.rank == 0 ? expected : std::vector<uint8_t>(bytes), job.on_gpu);
  job.link->broadcast(buffer.data(), bytes, nullptr);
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
  job.link->reduce_scatter(rows.data(), terms.data(), count, type, nullptr);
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
  for (const size_t size : {0, 1, 64, 4099, (4 << 20) + 3}) {
    check_exchange(job, size);
    check_all_gather(job, size);
    check_broadcast(job, size);
    check_reduce_scatter<uint32_t>(job, (size + 3) / 4, Dtype::fp32);
    check_reduce_scatter<uint16_t>(job, (size + 1) / 2, Dtype::fp16);
    check_reduce_scatter<uint16_t>(job, (size + 1) / 2, Dtype::bf16);
  }
  expect(!transport::program_started_mpi(), "mezzo's MPI was taken for the program's");
}

void check_huge(const Job& job) {
  constexpr size_t kBytes = (size_t{2} << 30) + 5;
  check_all_gather(job, kBytes);
  check_broadcast(job, kBytes);
}

void hold(const Job& job) {
  std::cout << "ready\n" << std::flush;
  if (job.place.rank == 0) std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  job.agree();
}

void run_with_fault(Job& job, const std::vector<std::string>& words) {
  const std::string& action = words.at(1);
  const bool is_chosen =
      std::count(words.begin() + 2, words.end(), std::to_string(job.place.rank)) > 0;
  if (is_chosen && words[0] == "before") misbehave(action);
  job.connect();
  job.agree();
  if (is_chosen) {
    misbehave(action);
    if (action == "close") return;
    if (action == "differ") check_all_gather(job, sizeof(int));
  }
  job.agree();
}

void run(Job& job, const std::vector<std::string>& words) {
  const std::string& command = words.at(0);
  if (command == "before" || command == "after") {
    run_with_fault(job, words);
  } else {
    job.connect();
    if (command == "values") check_values(job);
    if (command == "huge") check_huge(job);
    if (command == "hold") hold(job);
  }
  job.link->close();
  std::cout << "ok " << job.place.rank << " of " << job.place.world_size << '\n';
}

int run_or_explain(std::vector<std::string> words) try {
  Job job;
  job.place = transport::find_place();
  job.on_gpu = words.at(0) == "--gpu";
  if (job.on_gpu) words.erase(words.begin());
  if (words.at(0) == "place") {
    constexpr std::array kLaunchers{"none", "mezzo-run", "mpirun", "slurm", "torchrun"};
    std::cout << kLaunchers.at(static_cast<size_t>(job.place.launcher)) << ' ' << job.place.rank
              << ' ' << job.place.world_size << ' ' << job.place.local_rank << '\n';
  } else {
    run(job, words);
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
