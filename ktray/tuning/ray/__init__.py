"""This package runs a search's fits on Ray. No other part of ktray imports Ray.

Which process runs what:

| process | modules | job |
|---|---|---|
| the driver | `session`, `connection`, `joining`, `loopback`, `private` | start or join a Ray |
| | `tuner` | run Ray Tune's loop, and pass results to the `Placement` |
| | `monitor`, `nodes`, `demand` | watch the nodes, and ask the autoscaler for more |
| a task on each node that joins | `probe` | check the run folder and the GPU |
| a Tune actor for each running fit | `trainable` | train (the `actor` launcher) |
| | `trainable`, `worker_group` | or keep a Ray Train group that does (`train`) |
| a group's Ray Train workers | `worker_group._serve_plans` | train, one epoch for each request |
| a small actor for each group | `mailbox` | carry plans to the workers, and results back |

Each attempt at a fit is one Tune trial, and one `Trainable.step` is one epoch.
"""
