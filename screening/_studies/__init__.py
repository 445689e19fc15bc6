"""Monte-Carlo studies."""
