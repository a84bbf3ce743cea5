"""The CPU back end. The names here are the schedules that `schedule=` takes."""

from semigemm.cpu.schedule import Schedule
from semigemm.cpu.sweeps.schedule import SweepSchedule

__all__ = ["Schedule", "SweepSchedule"]
