#!/bin/bash
set -e
seq 4 | xargs -P 4 -I{} sh -c 'echo $(({} * {})) > square{}.txt'
