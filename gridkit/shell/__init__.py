"""The minishell: all that a scientist can do over ssh. No request ever reaches a real shell."""
