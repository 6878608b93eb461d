"""The `import` command, and the readers of files that `scanner` shares. No message quotes a file's text."""
