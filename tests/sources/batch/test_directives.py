from dataclasses import replace

import pytest

from nodewise.domain.request import Request
from nodewise.sources.schedulers import SCHEDULERS

PBS, LSF, SLURM = (SCHEDULERS[key] for key in ("pbs", "lsf", "slurm"))
GIB = 2**30


def asked(scheduler, *lines):
    head = "".join(f"{scheduler.directive} {line}\n" for line in lines)
    return scheduler.read_script(f"#!/bin/bash\n{head}./run\n")


def totals(request):
    assert not request.refusals
    names = "node_count cpus gpus mem_bytes time_limit_s partitions account job_name array_tasks"
    return {name: getattr(request, name) for name in names.split()}


@pytest.mark.parametrize(
    ("scheduler", "lines"),
    [
        (
            PBS,
            [
                "-l select=2:ncpus=8:ngpus=2:mem=32gb,place=scatter,walltime=1:30:00",
                "-q gpu@srv -V -A ml",
                "-Nx -J 1-9:2",
            ],
        ),
        (
            PBS,
            [
                "-l nodes=2:ppn=8:gpus=2",
                "-l mem=64gb -l walltime=5400 # soon",
                "-q gpu -A ml -N x -t 1-5%2",
            ],
        ),
        (
            LSF,
            [
                "-n 16 -R 'span[ptile=8]' -gpu num=2",
                '-R "rusage[mem=32768]"',
                "-W 90 -q gpu -P ml -J x[1-9:2]%2",
            ],
        ),
        (
            LSF,
            [
                "-n 16 -B -gpu num=2:mode=shared",
                "-R 'rusage[mem=4GB/task] span[ptile=8]'",
                "-W 1:30 -q gpu -P ml -J 'x[1,3-6]'",
            ],
        ),
    ],
)
def test_one_job_in_each_spelling(scheduler, lines):
    same = "-N 2 -c 8 --gres=gpu:2 --mem=32G -t 90 -p gpu -A ml -J x -a 1-5"
    assert totals(asked(scheduler, *lines)) == totals(asked(SLURM, same))


@pytest.mark.parametrize("scheduler", [PBS, LSF])
@pytest.mark.parametrize(
    "options",
    [
        "-N 1 -c 6 --gres=gpu:a100:1 --mem=1500M -t 1-02:00 -p gpu -A ml",
        "-N 3 --ntasks-per-node=4 --gres=gpu:4 --mem=64G --exclusive",
        "-n 40 --mem-per-cpu=2G",
    ],
)
def test_the_lines_that_it_writes_ask_for_the_same(scheduler, options):
    wanted = asked(SLURM, options)
    again = asked(scheduler, *scheduler.request_options(Request(), wanted))
    assert totals(again) == totals(wanted)
    assert (again.gres_type, again.exclusive) == (wanted.gres_type, wanted.exclusive)


def test_advice_states_only_what_changes():
    before = asked(SLURM, "-N 1 -c 8 --gres=gpu:2 --mem=64G -t 600")
    after = replace(before, mem_per_node_bytes=20 * GIB)
    assert PBS.request_lines(before, after) == ["#PBS -l select=1:ncpus=8:ngpus=2:mem=20gb"]
    assert LSF.request_lines(before, after) == ["#BSUB -R 'rusage[mem=20GB/host]'"]
    shorter = replace(before, time_limit_s=5400)
    assert PBS.alter("7_2", before, shorter) == "qalter -l walltime=01:30:00 '7[]'"
    assert LSF.alter("7_2", before, shorter) == "bmod -W 1:30 '7[2]'"


def test_a_submit_line_keeps_what_nodewise_does_not_read():
    line = PBS.submit_line("#PBS -l nodes=2:ppn=4:ib\n", "a b.sh", ["--gres=gpu:1"])
    assert line == "qsub -l nodes=2:ppn=4:gpus=1:ib 'a b.sh'"
    line = LSF.submit_line("#BSUB -R 'select[ib] rusage[mem=1024:lic=1]'\n", "a", ["-x", "g1"])
    assert line == (
        """bsub -R 'rusage[mem=1GB/host]' -R "select[hname!='g1']" """
        "-R 'select[ib] rusage[lic=1]' < a"
    )


@pytest.mark.parametrize(
    ("scheduler", "line", "said"),
    [
        (PBS, "-l select=1:mem=lots", "Write it like 16gb"),
        (PBS, "-l walltime=2h", "Write it like 12:00:00"),
        (PBS, "-l select=1 -l mem=1gb", "Put it in the chunk"),
        (PBS, "-N 'x", "quote is not closed"),
        (LSF, "-W 1:00:00", "hours and minutes"),
        (LSF, "-J x[9-1]", "Write it like 1-100"),
    ],
)
def test_a_fault_is_a_refusal_with_its_fix(scheduler, line, said):
    assert said in asked(scheduler, line).refusals[0]


def test_lines_that_the_scheduler_passes_over_are_named():
    request = PBS.read_script("#SBATCH -t 5\nmodule load x\n#PBS -q late\n")
    assert not request.partitions
    assert "#PBS -q late" in request.notes[0]
    assert "ignores #SBATCH" in request.notes[1]


def test_actions_keep_a_reason_as_text():
    assert PBS.drain("g1", "it's $(hot)") == """pbsnodes -o -C 'it'"'"'s $(hot)' g1"""
    assert LSF.drain("g1", "a; b") == "badmin hclose -C 'a; b' g1"
    assert (PBS.cancel(["1", "2_3"]), LSF.cancel(["2_[3-5]"])) == (
        "qdel 1 '2[3]'",
        "bkill '2[3-5]'",
    )
