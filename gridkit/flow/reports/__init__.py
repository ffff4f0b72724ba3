"""The answers to users' questions: status, queue, log, output and statistics."""
