"""The console's pages. Each makes the library's calls as the signed-in key, which checks the roles."""
