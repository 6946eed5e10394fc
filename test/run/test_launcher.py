"""mezzo-run with shell scripts for ranks: variables, streams, signals and endings."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import MEZZO_RUN, SECONDS_TO_END, finish, heed_interrupts, wait_until

# Each rank has a child, and a grandchild that leaves its session. None of them heeds SIGTERM.
STUBBORN = (
    "trap '' TERM; sleep 600 & (setsid sleep 600 &); echo $$ >p$RANK; mv p$RANK pid$RANK; wait"
)


def script(jobs, ranks, text, *flags, **options):
    return jobs.launch(ranks, *flags, "sh", "-c", text, **options)


def start_script(jobs, ranks, text):
    """Returns once each rank has made its file `pidN`."""
    process = jobs.start(MEZZO_RUN, "-n", ranks, "sh", "-c", text)
    wait_until(lambda: len(list(jobs.folder.glob("pid*"))) == ranks)
    return process


def pid_of(jobs, rank):
    return int((jobs.folder / f"pid{rank}").read_text())


def status_of(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(field))


def sorted_lines(text):
    return sorted(text.splitlines())


def test_ranks_know_their_place(jobs):
    result = script(jobs, 3, "echo $RANK $LOCAL_RANK $WORLD_SIZE $MEZZO_TIMEOUT >&2", "--timeout=9")
    assert result.code == 0
    assert sorted_lines(result.stderr) == [f"[rank {n}] {n} {n} 3 9" for n in range(3)]


def test_arguments_after_the_program_are_its_own(jobs):
    result = jobs.launch(2, "--", "printf", "%s|", "-n", "--help", "a b", "")
    assert result.stdout == "-n|--help|a b||"


def test_rank_0_has_stdin_and_stdout_unchanged(jobs):
    data = "".join(map(chr, range(256))) * 1000
    result = script(jobs, 3, "cat; printf $RANK", stdin=data)
    assert (result.stdout, result.stderr) == (data + "0", "")


def test_the_other_ranks_stdout_comes_on_request(jobs):
    result = script(jobs, 3, "echo from $RANK; cat", "--all-stdout")
    assert sorted_lines(result.stdout) == ["[rank 1] from 1", "[rank 2] from 2", "from 0"]


def test_lines_of_stderr_stay_whole(jobs):
    text = "for i in $(seq 500); do printf $RANK; printf $RANK; echo; done >&2; printf end >&2"
    lines = sorted_lines(script(jobs, 2, text).stderr)
    assert lines == [f"[rank {n}] {line}" for n in range(2) for line in [f"{n}{n}"] * 500 + ["end"]]


def test_a_progress_bar_keeps_its_label(jobs):
    result = script(jobs, 1, r"printf '1%%\r2%%\r\n\nover\n' >&2")
    assert result.stderr == "[rank 0] 1%\r[rank 0] 2%\r\n[rank 0] \n[rank 0] over\n"


def test_rank_0_reads_a_terminal_and_gets_ctrl_c(jobs):
    terminal, line = pty.openpty()
    text = "trap 'exit 5' INT; read word; echo \"$word\" >pid$RANK; while :; do sleep 1; done"
    command = ["setsid", "--ctty", MEZZO_RUN, "-n", "2", "sh", "-c", text]
    process = subprocess.Popen(
        command, cwd=jobs.folder, stdin=line, stdout=line, stderr=line, preexec_fn=heed_interrupts
    )
    os.write(terminal, b"7\n")
    wait_until(
        lambda: sorted(file.read_text() for file in jobs.folder.glob("pid*")) == ["\n", "7\n"]
    )
    os.write(terminal, b"\x03")
    assert process.wait(SECONDS_TO_END) == 5
    os.close(terminal)
    os.close(line)


@pytest.mark.parametrize(
    ("ranks", "variables", "threads", "are_bound"),
    [(2, {}, 1, True), (5, {}, 1, False), (2, {"OMP_NUM_THREADS": 2}, 2, False)],
)
def test_cores_are_shared_out(jobs, ranks, variables, threads, are_bound):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    text = "echo $OMP_NUM_THREADS $(grep Cpus_allowed: /proc/self/status | cut -f2 | tr -d ,) >&2"
    on_two_cpus = ["taskset", "--cpu-list", f"{cpus[0]},{cpus[1]}"]
    result = jobs.run(*on_two_cpus, MEZZO_RUN, "-n", ranks, "sh", "-c", text, **variables)
    shares = [line.split()[2:] for line in result.stderr.splitlines()]
    masks = [1 << cpu for cpu in cpus]
    assert [int(count) for count, _ in shares] == [threads] * ranks
    assert sorted(int(mask, 16) for _, mask in shares) == (
        masks if are_bound else [sum(masks)] * ranks
    )


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"])
def test_signals_reach_every_rank(jobs, name):
    text = f"trap 'echo got it >&2; exit 0' {name}; touch pid$RANK; while :; do sleep 0.1; done"
    process = start_script(jobs, 3, "ulimit -c 0; " + text)
    process.send_signal(signal.Signals[f"SIG{name}"])
    result = finish(process)
    assert result.code == 0
    assert all(f"[rank {rank}] got it\n" in result.stderr for rank in range(3))


def test_an_interrupted_job_dies_of_the_interrupt(jobs):
    process = start_script(jobs, 2, "echo >pid$RANK; exec sleep 600")
    process.send_signal(signal.SIGINT)
    assert finish(process).code == -signal.SIGINT


def test_ctrl_z_suspends_the_ranks(jobs):
    process = start_script(jobs, 2, "echo $$ >p$RANK; mv p$RANK pid$RANK; exec sleep 600")
    pids = [process.pid, pid_of(jobs, 0), pid_of(jobs, 1)]
    process.send_signal(signal.SIGTSTP)
    wait_until(lambda: all(status_of(pid, "State") == "T" for pid in pids))
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: all(status_of(pid, "State") == "S" for pid in pids))


def test_a_failure_ends_the_rest_and_gives_its_code(jobs):
    fail = "until [ -e ready0 ]; do sleep 0.01; done; exit 7"
    text = f"[ $RANK != 2 ] || {{ {fail}; }}; trap 'echo saved; exit 3' TERM; touch ready$RANK; "
    text += "sleep 600 & wait"
    result = script(jobs, 3, text)
    assert (result.code, result.stdout) == (7, "saved\n")
    assert result.stderr.endswith("mezzo-run: rank 2 exited with code 7\n")
    assert jobs.processes() == []


def test_a_killed_rank_ends_even_stubborn_and_stopped_ones(jobs):
    process = start_script(jobs, 3, STUBBORN)
    os.kill(pid_of(jobs, 2), signal.SIGSTOP)
    os.kill(pid_of(jobs, 1), signal.SIGKILL)
    result = finish(process, seconds=SECONDS_TO_END)
    assert result.code == 128 + signal.SIGKILL
    assert "rank 1 was killed by signal 9" in result.stderr
    assert jobs.processes() == []


@pytest.mark.parametrize("victim", ["launcher", "its group", "supervisor"])
def test_nothing_outlives_a_killed_launcher(jobs, victim):
    process = start_script(jobs, 2, STUBBORN)
    supervisor = int(status_of(pid_of(jobs, 0), "PPid"))
    pids = {"launcher": process.pid, "its group": -process.pid, "supervisor": supervisor}
    os.kill(pids[victim], signal.SIGKILL)
    assert finish(process, seconds=SECONDS_TO_END).code != 0
    wait_until(lambda: not jobs.processes(), SECONDS_TO_END)


def test_nothing_outlives_a_job_that_ends_well(jobs):
    assert script(jobs, 2, "setsid sleep 600 &").code == 0
    assert jobs.processes() == []


def test_ranks_that_never_meet_end_in_their_own_time(jobs):
    result = script(jobs, 2, "[ $RANK = 1 ] || { sleep 1.5; echo late; }")
    assert (result.code, result.stdout) == (0, "late\n")


def test_a_reader_that_is_stuck_does_not_keep_ranks_alive(jobs):
    process = start_script(jobs, 2, "echo $$ >p$RANK; mv p$RANK pid$RANK; exec yes >&2")
    os.kill(pid_of(jobs, 1), signal.SIGKILL)
    wait_until(lambda: pid_of(jobs, 0) not in jobs.processes(), SECONDS_TO_END)
    assert finish(process).code == 128 + signal.SIGKILL


def test_closed_streams_do_no_harm(jobs):
    result = jobs.run("sh", "-c", f"exec '{MEZZO_RUN}' -n 2 sh -c 'echo a && echo b >&2' <&- >&-")
    assert (result.code, sorted_lines(result.stderr)) == (0, ["[rank 0] b", "[rank 1] b"])


@pytest.mark.parametrize(("program", "code"), [("./missing", 127), ("/dev/null", 126)])
def test_a_program_that_cannot_start_is_reported_once(jobs, program, code):
    result = jobs.launch(4, program)
    assert result.code == code
    assert result.stderr.startswith(f"mezzo-run: cannot run '{program}': ")
    assert result.stderr.count("\n") == 1


def test_running_out_of_descriptors_leaves_nothing(jobs):
    result = jobs.run("sh", "-c", f"ulimit -n 32; exec '{MEZZO_RUN}' -n 64 sleep 600")
    assert result.code == 1
    assert "Too many open files" in result.stderr
    assert jobs.processes() == []


def test_a_bad_time_out_is_reported_before_any_rank_starts(jobs):
    result = jobs.launch(2, "echo", "started", MEZZO_TIMEOUT="soon")
    assert (result.code, result.stdout) == (1, "")
    assert "MEZZO_TIMEOUT is 'soon'" in result.stderr


def test_ranks_that_never_connect_get_a_note(jobs):
    result = jobs.launch(2, "true", MEZZO_CONFIG="ds.json")
    assert result.code == 0 and "each ran alone" in result.stderr
    assert jobs.launch(1, "true", MEZZO_CONFIG="ds.json").stderr == ""
