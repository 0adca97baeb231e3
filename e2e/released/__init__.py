"""What the first release stored, and the scene that it stored it in."""
