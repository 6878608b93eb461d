"""Reading files as people save them, for `import` and `scanner`. No message quotes their content."""
