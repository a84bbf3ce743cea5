"""The CPU back end. The name here is the schedule that `schedule=` takes."""

from semigemm.cpu.schedule import Schedule

__all__ = ["Schedule"]
