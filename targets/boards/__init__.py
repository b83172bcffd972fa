"""Runs programs on boards that several processes and hosts share.

`pool` picks a `member` and leases it (`locks`, `labgrid`, `keeper`). `attempt` then runs the job
through a `transport` (`adb`, `ssh` or `devicefarm`). `survey` reports to `etconform doctor`.
"""
