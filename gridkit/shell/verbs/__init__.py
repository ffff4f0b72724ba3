"""The minishell's verbs. table.py lists them."""
