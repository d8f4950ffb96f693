"""`torchrun ... -m stepspec.conformance.torchrun ARGUMENT ...` is `stepspec run`, on the job's ranks."""

import os
import subprocess
import sys

# Removed from the environment, or a trainer in a worker would think that it is a rank of the torchrun job.
_JOB_VARIABLES = ("RANK", "LOCAL_", "GROUP_", "ROLE_", "WORLD_SIZE", "MASTER_", "TORCHELASTIC_")


def main() -> int:
    job = dict(os.environ)
    if job.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or int(job["WORLD_SIZE"]) < 2:
        print(
            "stepspec: start this with torchrun, on two processes or more, and let it share its store", file=sys.stderr
        )
        return 2
    for name in (name for name in job if name.startswith(_JOB_VARIABLES)):
        del os.environ[name]
    os.environ |= {
        "STEPSPEC_CLUSTER": f"{job['MASTER_ADDR']}:{job['MASTER_PORT']}",
        "STEPSPEC_RANKS": job["WORLD_SIZE"],
    }

    from stepspec.adapters.sharding import cluster

    if rank := int(job["RANK"]):
        cluster.act_as_agent(rank, int(job["LOCAL_RANK"]))
        return 0
    try:
        # One worker, since there is one set of ranks.
        return subprocess.call(
            [sys.executable, "-P", "-m", "stepspec.conformance", "run", *sys.argv[1:], "--jobs", "1"]
        )
    finally:
        for agent in range(1, int(job["WORLD_SIZE"])):
            cluster.order(agent, "exit")


if __name__ == "__main__":
    sys.exit(main())
