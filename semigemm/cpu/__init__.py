"""The CPU back end: schedules, emitters, SIMD primitives and launches."""
