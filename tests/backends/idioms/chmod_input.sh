#!/bin/bash
set -e
test ! -x settings.ini
echo 'exit 0' > settings.ini
chmod +x settings.ini
./settings.ini
