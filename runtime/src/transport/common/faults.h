// The error messages of a job that cannot go on, and the ways to end it.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "transport/variables.h"

namespace mezzo::transport {

constexpr int kFailedExit = 1;
/// After a time-out, how long the ranks have to report that they are still waiting.
constexpr Seconds kSearchTime{2};
/// What MPI or NCCL may take to start or stop, beside the wait for other ranks.
constexpr Seconds kSetUpTime{20};

/// "rank 3", "ranks 1 and 3", or the first few and a count.
std::string name_ranks(const std::vector<int>& ranks);

/// The ranks of the job that are not among `listed`, which is numbers and spaces.
std::vector<int> ranks_not_in(const std::string& listed, int world_size);
/// The message without the stack trace that LibTorch appends.
std::string first_line(const std::exception& error);

/// `suspects` as name_ranks gives them, and `call` as in "all_gather".
std::string stall_message(const std::string& suspects, const std::string& call, Seconds timeout);
/// For a time-out with no rank to blame.
std::string deadlock_message(const std::string& call, Seconds timeout);
std::string early_end_message(int ended_rank);

/// From now on end_process also asks MPICH's mpirun, through this socket, to end the job. Unasked,
/// it leaves the ranks on other machines running.
void abort_through(int launcher_socket);

void print_fault(const std::string& message);
/// Runs no exit handlers: they would wait for the other ranks.
[[noreturn]] void end_process(const std::string& message);
/// For a fault that most often means that another rank has died. It waits a little, so that the
/// launcher sees that death first, and names it.
[[noreturn]] void end_in_turn(const std::string& message);

}  // namespace mezzo::transport
