#!/usr/bin/env python3
from model.physics import energy

print(energy(3))
