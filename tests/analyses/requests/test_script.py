import pytest

from nodewise.domain.errors import ArgumentError
from nodewise.sources.slurm.script import read_request

SCRIPT = """#!/bin/bash
#SBATCH -J "my job" -pgpu  # a comment
#SBATCH --nodes=2 --gres=gpu:a100:4
# prose
#SBATCH --mem 10G --site-option=1
##SBATCH --time=1
srun python train.py
#SBATCH --time=2
"""


def test_a_script_is_read_up_to_its_first_command():
    request = read_request(SCRIPT)
    assert (request.partitions, request.job_name, request.gres_type) == (("gpu",), "my job", "a100")
    assert (request.gpus, request.mem_bytes, request.node_count) == (8, 20 * 2**30, 2)
    assert (request.time_limit_s, request.refusals) == (None, ())
    assert "'--site-option' is not an option of sbatch" in request.notes[0]
    assert request.notes[1].endswith("so it ignores: #SBATCH --time=2.")


def test_only_a_newline_ends_a_line_and_only_a_script_has_comments():
    script = "#!/bin/sh\n# pasted\u2028words\x0cand\x85more\n#SBATCH -J a#b -c 9\n#SBATCH -c 2\n"
    assert (read_request(script).job_name, read_request(script).cpus) == ("a", 2)
    typed = read_request(None, "-J a#b -c 2")
    assert (typed.job_name, typed.cpus) == ("a#b", 2)


def test_the_work_of_reading_a_request_is_bounded(monkeypatch):
    with pytest.raises(ArgumentError, match="more than 1,000 options"):
        read_request("#!/bin/sh\n#SBATCH -" + "H" * 2000)
    assert read_request(None, "-p a,b,a,a").partitions == ("a", "b")
    named = []
    monkeypatch.setattr("nodewise.domain.hosts.hosts_of", lambda it: named.append(it) or ["n1"])
    assert read_request(None, "-x n[1-99999] " * 50).exclude == ("n1",)
    assert len(list(filter(None, named))) == 1


def test_options_override_the_script():
    request = read_request(SCRIPT, "--gres=gpu:3 --mem=1G -N1")
    assert (request.gpus, request.gpu_model, request.mem_bytes) == (3, None, 2**30)


@pytest.mark.parametrize(
    ("script", "options", "words"),
    [
        ("#!/bin/sh\r\n", "", "dos2unix"),
        ("\ufeff#!/bin/sh\n", "", "dos2unix"),
        ("#SBATCH -t 5\n", "", "first line"),
        ("#!/bin/sh\n#SBATCH --mem=1.5G\n", "", "Write --mem=1536M"),
        ("#!/bin/sh\n", "--mem=10GiB", "Write --mem=10G"),
        ("#!/bin/sh\n#SBATCH --mem=64G\n", "--mem-per-cpu=2G", "only one of --mem and"),
        ("#!/bin/sh\n#SBATCH -G1 -c 4 --cpus-per-gpu=8\n", "", "only one of --cpus-per-task"),
        ("#!/bin/sh\n#SBATCH --tme=4\n", "", "Did you mean '--time'?"),
        ("#!/bin/sh\n#SBATCH --cpus=4\n", "", "--cpus-per-gpu, --cpus-per-task"),
        ("#!/bin/sh\n#SBATCH --time=soon\n#SBATCH -t 5\n", "", "--time=soon cannot be read"),
        ("#!/bin/sh\n#SBATCH -t 5 minutes\n", "", "'minutes' is not an option"),
        ("#!/bin/sh\n#SBATCH -J 'open\n", "", "not closed"),
    ],
)
def test_what_sbatch_refuses_on_any_cluster(script, options, words):
    (said,) = read_request(script, options).refusals
    assert words in said


def test_a_plug_ins_option_and_an_indented_line_are_only_noted():
    request = read_request("#!/bin/sh\n#SBATCH --container-image ubuntu\n  #SBATCH -G 2\n")
    assert (request.refusals, request.gpus, len(request.notes)) == ((), 0, 2)


def test_lines_for_pbs_outrank_the_others_unless_they_are_ignored():
    script = "#!/bin/sh\n#PBS -l walltime=10:00:00,nodes=2:ppn=3 -q cpu\n#SBATCH -t 5\n"
    request = read_request(script)
    assert (request.time_limit_s, request.cpus, request.partitions) == (36000, 6, ("cpu",))
    assert read_request(script, "--ignore-pbs").time_limit_s == 300


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        ("-t 90", "time_limit_s", 5400),
        ("-t 1:30", "time_limit_s", 120),
        ("-t 12:00:00", "time_limit_s", 43200),
        ("-t 2-1", "time_limit_s", 49 * 3600),
        ("-t 1-0:30", "time_limit_s", 88200),
        ("-t UNLIMITED", "time_limit_s", None),
        ("-t 0", "unlimited", True),
        ("--gres=gpu", "gpus", 1),
        ("--gres=gpu:2 --gres=scratch:50G", "gpus", 0),
        ("--gres=shard:2", "other_gres", (("shard", 2),)),
        ("--gpus=8 --gres=gpu:4", "node_count", 2),
        ("--nodes=2,4,8", "most_nodes", 8),
        ("--nodes=2-8:2", "node_count", 2),
        ("-w gpu[01-03]", "node_count", 3),
        ("--part=v100 --err=e.txt --cpus-per-t=4", "cpus", 4),
        ("--oom-kill-step=1 --stepmgr -Hk --mem=0", "mem_per_node_bytes", 0),
        ("--exclusive=user", "exclusive", False),
        ("--gres=tmp:10G,gpu:2080_ti:2", "gpus", 2),
        ("-n 6 --gpus-per-task=2", "gpus", 12),
        ("-n 3 --tres-per-task=gres/gpu:2", "gpus", 6),
        ("--tres-per-task=cpu=4,gres/gpu:a100=1", "gpu_model", "a100"),
        ("-n 2 --tres-per-task=cpu=4,license/matlab=1", "cpus", 8),
        ("-N 3 --sockets-per-node=2 --gpus-per-socket=2", "gpus", 12),
        ("-n 8 --ntasks-per-gpu=2", "gpus", 4),
        ("--gres=gpu:2 --gres=none", "gpus", 0),
        ("-N 2-4 --ntasks-per-node=3 -c 2", "cpus", 12),
        ("-n 8 --ntasks-per-node=4", "node_count", 2),
        ("-G 2 --cpus-per-gpu=5", "cpus", 10),
        ("-c 4 --mem-per-cpu=512", "mem_bytes", 2**31),
        ("--array=0-9:2,20%3", "array_tasks", 6),
        ("--exclusive -o out.txt --mail-type END -p a,b", "partition_name", "a"),
    ],
)
def test_values(options, field, value):
    assert getattr(read_request(None, options), field) == value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gpu=2", "Did you mean '--gpus'"),
        ("--time=soon", "--time=soon cannot be read"),
        ("--mem=lots", "--mem=16G"),
        ("--gpus=-1", "cannot be read"),
        ("--gres=gpu:-1", "cannot be read"),
        ("-N 0", "cannot be read"),
        ("--array=9-1", "cannot be read"),
        ("--time", "needs a value"),
        ("-J 'open", "not closed"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ArgumentError, match=message):
        read_request(None, options)
