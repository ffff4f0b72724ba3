#!/bin/bash
set -e
sed -i.bak 's/steps = 10/steps = 20/' settings.ini
grep steps settings.ini
