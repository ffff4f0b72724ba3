#!/usr/bin/env python3
"""Integrate a Kepler orbit of some eccentricity, for at most so many steps in this wave."""

import json
import math
import sys
from pathlib import Path

END = 30 * 2 * math.pi

eccentricity, steps = float(sys.argv[1]), int(sys.argv[2])
checkpoint = Path("checkpoint.json")
if checkpoint.exists():
    time, x, y, vx, vy = json.loads(checkpoint.read_text())
else:
    time, x, y, vx = 0.0, 1 - eccentricity, 0.0, 0.0
    vy = math.sqrt((1 + eccentricity) / (1 - eccentricity))

for _ in range(steps):
    step = min(0.002 * (x * x + y * y), END - time)
    x, y = x + vx * step / 2, y + vy * step / 2
    pull = step / math.hypot(x, y) ** 3
    vx, vy = vx - x * pull, vy - y * pull
    x, y = x + vx * step / 2, y + vy * step / 2
    time += step
    if time >= END:
        break

if time < END:
    checkpoint.write_text(json.dumps([time, x, y, vx, vy]))
    Path(".continue").touch()  # even past the planned number of waves
else:
    checkpoint.unlink(missing_ok=True)
    Path("position.json").write_text(json.dumps({"x": x, "y": y}))
    print(f"eccentricity {eccentricity}: ends at ({x:.6f}, {y:.6f})")
    Path(".finished").touch()  # even before the plan is used up
