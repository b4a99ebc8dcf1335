"""`ray start`, with the same options, for a network that others share.

It leaves out the dashboard, which asks cloud metadata addresses where it is running, and the metrics port, which
takes no token. So such a cluster serves `--address`, but neither `ray job submit` nor an autoscaler.
"""

import os

from harness.graph.cluster import lean_nodes


def main() -> None:
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_enable_metrics_collection": "0"}
    from ray.scripts.scripts import start

    with lean_nodes(runtime_envs=True):
        start.main(prog_name="python -m ops.node")


if __name__ == "__main__":
    main()
