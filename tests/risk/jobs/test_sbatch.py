import pytest

from nodewise.domain.errors import ArgumentError
from nodewise.risk.jobs.sbatch import Request, read_request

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
    assert read_request(SCRIPT.replace("\n", "\r\n"), ()) == Request(
        partition_name="gpu",
        job_name="my job",
        gpu_model="a100",
        gpus=8,
        mem_bytes=20 * 2**30,
        node_count=2,
        gpus_per_node=4,
        script_faults=(
            "nodewise does not know --site-option=1. If sbatch does not, it refuses the job.",
            "sbatch stops reading at the first command, so it ignores: #SBATCH --time=2.",
        ),
    )


def test_options_override_the_script():
    request = read_request(SCRIPT, "--gpus=3 --mem-per-gpu=1G -N1")
    assert (request.gpus, request.gpu_model, request.mem_bytes) == (3, None, 3 * 2**30)


@pytest.mark.parametrize(
    ("options", "field", "value"),
    [
        ("-t 90", "time_limit_s", 5400),
        ("-t 1:30", "time_limit_s", 120),
        ("-t 12:00:00", "time_limit_s", 43200),
        ("-t 2-1", "time_limit_s", 49 * 3600),
        ("-t 1-0:30", "time_limit_s", 88200),
        ("-t UNLIMITED", "time_limit_s", None),
        ("--gres=gpu", "gpus", 1),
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
